package rendezvous

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
)

// environment looks up variables as people really write them.
type environment func(string) string

// get drops what files of variables leave around a value: spaces, a carriage
// return, a pair of quotes. An empty variable counts as unset.
func (e environment) get(name string) string {
	if e == nil {
		e = os.Getenv
	}
	value := strings.TrimSpace(e(name))
	if n := len(value); n >= 2 && value[0] == value[n-1] && strings.ContainsAny(value[:1], `"'`) {
		return strings.TrimSpace(value[1 : n-1])
	}
	return value
}

// first returns the first of the variables that is set, or else the first.
func (e environment) first(names ...string) setting {
	for _, name := range names {
		if value := e.get(name); value != "" {
			return setting{name, value}
		}
	}
	return setting{name: names[0]}
}

// setting is a value that knows where it came from, so that errors can say.
type setting struct{ name, value string }

func (s setting) isSet() bool { return s.value != "" }

func (s setting) String() string { return fmt.Sprintf("%s=%.100q", s.name, s.value) }

func (s setting) integer(lowest, highest int) (int, error) {
	if !s.isSet() {
		return 0, fmt.Errorf("%s is not set", s.name)
	}
	n, err := strconv.Atoi(s.value)
	if err != nil || n < lowest || n > highest {
		return 0, fmt.Errorf("%v: want a whole number from %d to %d", s, lowest, highest)
	}
	return n, nil
}

// duration reads a bare number as seconds.
func (s setting) duration() (time.Duration, error) {
	text := strings.ToLower(strings.ReplaceAll(s.value, " ", ""))
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%v: want a time above zero, such as 90, 90s or 30m", s)
	}
	return d, nil
}

func (s setting) natural() (int, error) { return s.integer(0, math.MaxInt) }

func (s setting) boolean() (bool, error) {
	if !s.isSet() {
		return false, nil
	}
	b, err := strconv.ParseBool(strings.ToLower(s.value))
	if err != nil {
		return false, fmt.Errorf("%v: want True or False", s)
	}
	return b, nil
}
