package main

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const pointerPrefix = "pointer_to_"

var (
	ours     = regexp.MustCompile(`(?i)^goc10d_`)
	function = regexp.MustCompile(`(?m)^GOC10D_API [^;(]*?(\w+)\(`)
	macro    = regexp.MustCompile(`(?m)^#define (GOC10D_\w+).*$`)
)

// headerFacts lists all that a compiled program may assume of a header, one sentence each.
func headerFacts(header string) ([]string, error) {
	source, err := os.ReadFile(header)
	if err != nil {
		return nil, err
	}
	// A declaration alone leaves no debug information.
	for _, match := range function.FindAllSubmatch(source, -1) {
		source = fmt.Appendf(source, "\n__typeof__(%s)* %s%[1]s;", match[1], pointerPrefix)
	}
	dir, err := os.MkdirTemp("", "cabi")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is only litter
	object := filepath.Join(dir, "header.o")
	if _, err := compile(source, "-c", "-g", "-fno-eliminate-unused-debug-types", "-o", object); err != nil {
		return nil, err
	}
	facts, err := objectFacts(object)
	if err != nil {
		return nil, err
	}

	definitions, err := compile(source, "-E", "-dM")
	for _, match := range macro.FindAllStringSubmatch(definitions, -1) {
		if match[1] != "GOC10D_ABI_VERSION" { // which rises with each addition
			facts = append(facts, match[0])
		}
	}
	return facts, err
}

func compile(source []byte, flags ...string) (string, error) {
	cmd := exec.Command("cc", append(flags, "-xc", "-")...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(source), os.Stderr
	output, err := cmd.Output()
	return string(output), err
}

func objectFacts(object string) ([]string, error) {
	file, err := elf.Open(object)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	var facts []string
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if entry == nil {
			return facts, err
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		name = strings.TrimPrefix(name, pointerPrefix)
		switch {
		case !ours.MatchString(name):
		case entry.Tag == dwarf.TagEnumerator:
			facts = append(facts, fmt.Sprintf("%s is %v", name, entry.Val(dwarf.AttrConstValue)))
		case entry.Tag == dwarf.TagTypedef, entry.Tag == dwarf.TagVariable:
			offset, _ := entry.Val(dwarf.AttrType).(dwarf.Offset)
			t, err := data.Type(offset)
			if err != nil {
				return nil, fmt.Errorf("the type of %s: %w", name, err)
			}
			facts = append(facts, typeFacts(name, t)...)
		}
	}
}

func typeFacts(name string, t dwarf.Type) []string {
	facts := []string{fmt.Sprintf("%s is %v", name, t)}
	s, isStruct := t.(*dwarf.StructType)
	if !isStruct || len(s.Field) == 0 {
		return facts
	}
	for _, field := range s.Field {
		facts = append(facts, fmt.Sprintf("%s.%s is %v at byte %d", name, field.Name, field.Type, field.ByteOffset))
	}
	if s.Field[0].Name != "struct_size" { // those that carry their size may grow
		facts = append(facts, fmt.Sprintf("%s has %d bytes", name, s.ByteSize))
	}
	return facts
}
