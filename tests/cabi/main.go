// Cabi prints each fact of an old goc10d.h that no longer holds in a new one.
//
//	cabi OLD NEW
//
// libabigail's abidiff does not serve: it sees no constants, and the rule that lets a struct grow
// hides every other change to that struct.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: cabi OLD NEW")
	}
	broken, err := brokenFacts(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal("cabi: ", err)
	}
	for _, fact := range broken {
		fmt.Println("- no longer:", fact)
	}
}

func brokenFacts(oldHeader, newHeader string) ([]string, error) {
	before, err := headerFacts(oldHeader)
	if err != nil {
		return nil, err
	}
	after, err := headerFacts(newHeader)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(before, func(fact string) bool { return slices.Contains(after, fact) }), nil
}
