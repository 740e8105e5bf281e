//go:build cgo

package bindings_test

import (
	"fmt"

	"github.com/goc10d/goc10d/bindings"
)

func Example() {
	fmt.Println(bindings.Probe("shm"))
	// Output: built in <nil>
}
