package flight

import (
	"fmt"
	"strconv"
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

// rankList returns, for instance, "ranks 0-3, 5".
func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	const maxRuns = 12
	var runs []string
	for i := 0; i < len(ranks); i++ {
		if len(runs) == maxRuns {
			return fmt.Sprintf("ranks %s and %d more", strings.Join(runs, ", "), len(ranks)-i)
		}
		run := strconv.Itoa(ranks[i])
		if i+2 < len(ranks) && ranks[i+1] == ranks[i]+1 && ranks[i+2] == ranks[i]+2 {
			for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
				i++
			}
			run += "-" + strconv.Itoa(ranks[i])
		}
		runs = append(runs, run)
	}
	return "ranks " + strings.Join(runs, ", ")
}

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
