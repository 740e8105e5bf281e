package flight

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/goc10d/goc10d/internal/fault"
)

// few is how many findings of a sort a diagnosis shows.
const few = 4

func firstFew(lines []string, rest string) []string {
	if len(lines) <= few {
		return lines
	}
	return append(lines[:few:few], fmt.Sprintf("in all, %d %s", len(lines), rest))
}

// name lists ranks of r's group by their numbers in the world, which are the ones that lead to a process and its host.
func (r *Record) name(ranks ...int) string {
	inWorld := make([]int, len(ranks))
	for i, rank := range ranks {
		inWorld[i] = r.WorldRanks[rank]
	}
	if slices.Sort(inWorld); r.inWorld() {
		return fault.Ranks(inWorld)
	}
	return "world " + fault.Ranks(inWorld)
}

func (r *Record) who() string { return r.name(r.Rank) }

func (r round) who() string {
	ranks := make([]int, len(r))
	for i, p := range r {
		ranks[i] = p.record.Rank
	}
	return r[0].record.name(ranks...)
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
