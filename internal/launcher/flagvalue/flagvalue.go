// Package flagvalue reads the values of command-line flags as people type them.
package flagvalue

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Value is a flag's value as packages flag and pflag see it.
type Value interface {
	Set(text string) error
	String() string
	Type() string
}

// New makes a value that trims stray spaces, parses the rest and stores it in dst.
func New[T any](dst *T, parse func(string) (T, error)) Value {
	return value{
		set: func(text string) (err error) {
			*dst, err = parse(text)
			return err
		},
		show: func() string { return fmt.Sprint(*dst) },
		typ:  "value",
	}
}

// Func makes a value that trims stray spaces, passes the rest to set, and shows no default.
func Func(set func(string) error) Value { return value{set, func() string { return "" }, "value"} }

// Bool makes the value of a flag that needs none.
func Bool(dst *bool) Value {
	v := New(dst, func(text string) (bool, error) {
		b, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return false, errors.New("want 1 or 0")
		}
		return b, nil
	}).(value)
	v.typ = "bool"
	return v
}

type value struct {
	set  func(string) error
	show func() string
	typ  string
}

func (v value) Set(text string) error { return v.set(strings.TrimSpace(text)) }
func (v value) String() string        { return v.show() }
func (v value) Type() string          { return v.typ }

// ParseString takes any text.
func ParseString(text string) (string, error) { return text, nil }

// ParseInt is always decimal: a node rank cut from a host name may be 010.
func ParseInt(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("want a whole number")
	}
	return n, nil
}

// ParseDuration reads a bare number as seconds.
func ParseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, errors.New("want a time above zero, such as 90, 90s or 5m")
	}
	return d, nil
}

// List splits text at its commas, and drops the spaces around each item and the empty items.
func List(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
