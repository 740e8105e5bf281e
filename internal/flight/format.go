package flight

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// few is how many findings of a sort a diagnosis shows.
const few = 4

func firstFew(lines []string, rest string) []string {
	if len(lines) <= few {
		return lines
	}
	return append(lines[:few:few], fmt.Sprintf("in all, %d %s", len(lines), rest))
}

func numbered(c *Call) string { return fmt.Sprintf("call %d, %s", c.Sequence, oneLine(c.String())) }

// oneLine makes text from a file short, and safe for a terminal.
func oneLine(text string) string {
	const maxRunes = 300
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	if len(runes) > maxRunes {
		return string(runes[:maxRunes]) + "..."
	}
	return string(runes)
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
