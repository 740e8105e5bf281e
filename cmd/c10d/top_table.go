package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/goc10d/goc10d/internal/facade/inspect"
	"github.com/goc10d/goc10d/internal/fault"
)

// A screen is measured in columns and lines.
type screen struct{ width, height int }

var unlimited = screen{math.MaxInt, math.MaxInt}

// topLines returns the findings, and then a table of as many ranks as fit.
func topLines(r inspect.Report, size screen) []string {
	var lines []string
	for _, finding := range findings(r) {
		lines = append(lines, wrap(finding, size.width-1)...)
	}
	lines = append(lines, "")
	shown, hidden := r.Ranks, []inspect.Row(nil)
	if room := size.height - len(lines) - 1; len(shown) > room {
		shown, hidden = mostTelling(r, max(room-1, 1))
	}
	rows := [][]string{{"", "RANK", "HOST", "CALLS/S", "BYTES/S", "WAITING", "WAITS FOR", "CALL"}}
	for _, row := range shown {
		rows = append(rows, cells(r, row, size))
	}
	lines = append(lines, align(rows, 1, 3, 4, 5)...)
	if len(hidden) > 0 {
		lines = append(lines, fmt.Sprintf("and %d more%s; --once prints all", len(hidden), waitingRange(hidden)))
	}
	return lines
}

func waitingRange(rows []inspect.Row) string {
	var shares []float64
	for _, row := range rows {
		if row.Rates == nil {
			return ""
		}
		shares = append(shares, row.Waiting)
	}
	return fmt.Sprintf(", waiting %s to %s", percent(slices.Min(shares)), percent(slices.Max(shares)))
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func findings(r inspect.Report) []string {
	title := fmt.Sprintf("%s, size %d", printable(cmp.Or(r.Program, "job")), r.Size)
	if r.Generation != nil {
		title += fmt.Sprintf(", generation %d", *r.Generation)
	}
	lines := []string{title + ", job " + printable(r.Job)}
	for _, state := range []inspect.State{inspect.Gone, inspect.Stopped, inspect.Silent, inspect.Unreachable, inspect.Failed} {
		var ranks []int
		for _, row := range r.Ranks {
			if row.State == state {
				ranks = append(ranks, row.Rank)
			}
		}
		if len(ranks) > 0 {
			lines = append(lines, fmt.Sprintf("%s: %s", state, fault.Ranks(ranks)))
		}
	}
	if h := r.Hang; h != nil {
		whom := "each other"
		if len(h.For) > 0 {
			whom = fault.Ranks(h.For)
		}
		lines = append(lines, fmt.Sprintf("held up for %s: %s, waiting for %s", age(h.Seconds), fault.Ranks(h.Waiting), whom))
	}
	if r.Slowness != "" {
		lines = append(lines, r.Slowness)
	}
	return lines
}

// isAtFault reports whether a rank is a straggler, or one that holds others up.
func isAtFault(r inspect.Report, rank int) bool {
	return slices.Contains(r.Stragglers, rank) || r.Hang != nil && slices.Contains(r.Hang.For, rank)
}

// mostTelling returns n rows by rising rank: those at fault, then those that do not work, then those that wait least.
func mostTelling(r inspect.Report, n int) (chosen, others []inspect.Row) {
	weight := func(row inspect.Row) float64 {
		switch {
		case isAtFault(r, row.Rank):
			return -2
		case row.Rates == nil || row.State == inspect.Failed:
			return -1
		}
		return math.Round(row.Waiting * 10) // finer steps would reshuffle the rows with each refresh
	}
	rows := slices.Clone(r.Ranks)
	slices.SortStableFunc(rows, func(a, b inspect.Row) int { return cmp.Compare(weight(a), weight(b)) })
	return slices.SortedFunc(slices.Values(rows[:n]), func(a, b inspect.Row) int { return cmp.Compare(a.Rank, b.Rank) }), rows[n:]
}

func cells(r inspect.Report, row inspect.Row, size screen) []string {
	mark, calls, bytes, waiting := " ", "-", "-", "-"
	if isAtFault(r, row.Rank) {
		mark = "*"
	}
	if row.Rates != nil {
		calls, bytes = scaled(row.Calls, 1000, "", "k", "M", "G"), scaled(row.Bytes, 1024, " B", " KiB", " MiB", " GiB", " TiB")
		waiting = percent(row.Waiting)
	}
	awaited := strings.TrimLeft(fault.Ranks(row.WaitsFor), "ranks ")
	return []string{
		mark, strconv.Itoa(row.Rank), cut(printable(cmp.Or(row.Host, "-")), size.width/6), calls, bytes, waiting,
		cut(cmp.Or(awaited, "-"), size.width/6), doing(row),
	}
}

func doing(row inspect.Row) string {
	switch {
	case row.Error != "":
		return fmt.Sprintf("(%s) %s", row.State, printable(row.Error))
	case row.Call == nil:
		return "(" + string(row.State) + ")"
	}
	text := printable(row.Call.Call)
	if row.Call.Group != "world" {
		text += " in " + strconv.Quote(row.Call.Group)
	}
	if row.Call.Seconds >= 1 {
		text = age(row.Call.Seconds) + " " + text
	}
	return text
}

func age(seconds float64) string { return (time.Duration(seconds) * time.Second).String() }

// scaled keeps about three digits.
func scaled(value, step float64, units ...string) string {
	for len(units) > 1 && value >= 999.5 {
		value, units = value/step, units[1:]
	}
	if value == 0 || value >= 99.95 {
		return fmt.Sprintf("%.0f%s", value, units[0])
	}
	return fmt.Sprintf("%.1f%s", value, units[0])
}

func cut(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:max(width-1, 0)]) + "~"
	}
	return text
}

// wrap breaks a text that is too long after its colons, and further between words.
func wrap(text string, width int) (lines []string) {
	if head, rest, ok := strings.Cut(text, ": "); ok && utf8.RuneCountInString(text) > width {
		return append(wrap(head+":", width), wrap(rest, width)...)
	}
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+" "+word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// align pads the cells of each column to one width, on the left in the columns of numbers.
// Package tabwriter cannot mix the two.
func align(rows [][]string, numbers ...int) []string {
	lines := make([]string, len(rows))
	for column := range rows[0] {
		width, format := 0, "%-*s  "
		for _, row := range rows {
			width = max(width, utf8.RuneCountInString(row[column]))
		}
		if slices.Contains(numbers, column) {
			format = "%*s  "
		}
		for i, row := range rows {
			lines[i] += fmt.Sprintf(format, width, row[column])
		}
	}
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], " ")
	}
	return lines
}
