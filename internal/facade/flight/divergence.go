package flight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// divergence describes the first round in which the ranks made different calls.
func divergence(rounds []round) []string {
	for i, r := range rounds {
		camps := r.camps()
		if len(camps) == 1 {
			continue
		}
		heading := fmt.Sprintf("the ranks diverged at call %d", r[0].Sequence)
		if i > 0 {
			heading += ", after " + numbered(rounds[i-1][0].Call)
		}
		var lines []string
		for _, camp := range camps {
			line := fmt.Sprintf("  %s: %s", camp.who(), oneLine(camp[0].String()))
			if camp[0].State == Refused {
				line += ", refused: " + oneLine(camp[0].Error)
			}
			lines = append(lines, line)
		}
		return slices.Concat([]string{heading + ":"}, firstFew(lines, "different calls"), skip(rounds[:i], camps))
	}
	return nil
}

// camps splits a round by what the ranks passed. The largest camp comes first.
func (r round) camps() []round {
	var camps []round
	place := map[string]int{}
	for _, p := range r {
		terms := p.terms()
		if _, ok := place[terms]; !ok {
			place[terms] = len(camps)
			camps = append(camps, nil)
		}
		camps[place[terms]] = append(camps[place[terms]], p)
	}
	slices.SortStableFunc(camps, func(a, b round) int { return cmp.Compare(len(b), len(a)) })
	return camps
}

// terms returns the part of a collective that all ranks must agree on.
func (c Call) terms() string {
	if c.State == Refused {
		return string(Refused)
	}
	c.Op, _, _ = strings.Cut(c.Op, "(") // each rank has its own factor
	if strings.HasSuffix(c.Kind, "List") || c.Kind == "SyncParams" {
		c.Count = 0
	}
	return c.String()
}

// skip uses the repetition in a program's calls to tell which of two camps left one out.
func skip(history, camps []round) []string {
	if len(camps) != 2 || len(history) == 0 {
		return nil
	}
	past := make([]string, len(history))
	for i, r := range history {
		past[i] = r[0].terms()
	}
	seen := func(calls ...string) bool {
		for i := 0; i+len(calls) <= len(past); i++ {
			if slices.Equal(past[i:i+len(calls)], calls) {
				return true
			}
		}
		return false
	}
	before := past[len(past)-1]
	for i, ahead := range camps {
		usual, early := camps[1-i][0], ahead[0].terms()
		if seen(before, usual.terms(), early) && !seen(before, early) {
			return []string{fmt.Sprintf("going by the earlier calls, %s skipped %s", ahead.who(), oneLine(usual.String()))}
		}
	}
	return nil
}
