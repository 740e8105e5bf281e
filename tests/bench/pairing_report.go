package main

import (
	"fmt"
	"slices"
	"strings"
)

// report returns Markdown: a table with a line for each call, and then a table of each call's sizes.
func (t pairedTable) report() string {
	sections := []string{t.overview()}
	for _, r := range t.rows {
		sections = append(sections, t.detail(r))
	}
	return strings.Join(sections, "\n")
}

func (t pairedTable) overview() string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s: the fastest MPI's time over ours\n\n%s\n\n", t.title, t.describeTurns())
	headings, ratios := "| Call | All turns | Near cores | Far cores |", []func(turn) float64{overOurs}
	if t.yardstick != "" {
		headings, ratios = headings+" Over "+t.yardstick+" | Near | Far |", append(ratios, overYardstick)
	}
	b.WriteString(headings + "\n| --- |" + strings.Repeat(" ---: |", 3*len(ratios)) + "\n")
	line := func(title string, mean func(placement, func(turn) float64) float64) {
		fmt.Fprintf(&b, "| %s |", title)
		for _, ratio := range ratios {
			for _, at := range []placement{anywhere, near, far} {
				fmt.Fprintf(&b, " %s |", formatNumber(mean(at, ratio)))
			}
		}
		b.WriteByte('\n')
	}
	for _, r := range t.rows {
		line(r.title, r.mean)
	}
	line("**Geometric mean**", t.mean)
	return b.String()
}

func (t pairedTable) describeTurns() string {
	var all []turn
	for _, r := range t.rows {
		for _, size := range r.sizes {
			all = append(all, r.allTurns(size)...)
		}
	}
	count := func(counts func(turn) bool) int { return len(all) - len(slices.DeleteFunc(slices.Clone(all), counts)) }
	line := func(at placement) string {
		return formatNumber(medianOf(all, at, func(t turn) float64 { return t.Line }))
	}
	return fmt.Sprintf("%d turns found the cores near, passing a cache line in %s µs, and %d far, in %s µs. "+
		"%d are left out because other threads slowed MPI. In the median of the rest, those took %s%% of its time.",
		count(near), line(near), count(far), line(far), count(turn.disturbed),
		formatNumber(medianOf(all, anywhere, func(t turn) float64 { return 100 * max(t.Intrusion, 0) })))
}

func (r *row) allTurns(size int) (all []turn) {
	for _, turns := range r.turns {
		all = append(all, turns[size]...)
	}
	return all
}

func (t pairedTable) detail(r *row) string {
	b := newSizeTable(r.title+", "+t.title, r.sizes)
	times := func(name string, turns func(size int) []turn, micros func(turn) float64) {
		b.row(name+" (µs)", func(size int) float64 { return medianOf(turns(size), anywhere, micros) })
	}
	speedups := func(name string, at placement, ratio func(turn) float64) {
		b.row(name, func(size int) float64 { return r.speedup(size, at, ratio) })
	}
	times("goc10d", r.allTurns, func(t turn) float64 { return t.Ours })
	for i, m := range t.libraries {
		times(m.name, func(size int) []turn { return r.turns[i][size] }, func(t turn) float64 { return t.MPI })
	}
	if t.yardstick != "" {
		times(t.yardstick, r.allTurns, func(t turn) float64 { return t.Yardstick })
		speedups("fastest MPI ÷ "+t.yardstick, anywhere, overYardstick)
	}
	speedups("fastest MPI ÷ goc10d", anywhere, overOurs)
	speedups("on near cores", near, overOurs)
	speedups("on far cores", far, overOurs)
	return b.String()
}
