package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// Lengths are in pixels.
const (
	chartWidth  = 720
	labelWidth  = 250
	longestBar  = 420
	rowHeight   = 22
	barHeight   = 15
	titleHeight = 58
)

// chart draws each call's mean speed-up as a bar, in SVG, with a line at MPI's speed.
func chart(t pairedTable) string {
	full := 1.0
	for _, r := range t.rows {
		if mean := r.mean(anywhere, overOurs); mean > full {
			full = mean
		}
	}
	var svg strings.Builder
	text := func(x, y int, attributes, text string) {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
	}
	bottom := titleHeight + rowHeight*len(t.rows)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n"+
		`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", chartWidth, bottom+rowHeight+6)
	text(12, 22, `font-size="15" font-weight="bold"`, "How many times as fast as the fastest MPI")
	text(12, 42, `fill="#59636e"`, strings.ReplaceAll(t.title, "`", "")+"; geometric mean over the sizes; "+processorName())
	for i, r := range t.rows {
		y, mean := titleHeight+rowHeight*i, r.mean(anywhere, overOurs)
		text(labelWidth-8, y+barHeight-3, `text-anchor="end"`, strings.ReplaceAll(r.title, "`", ""))
		if math.IsNaN(mean) {
			continue
		}
		length := int(longestBar * mean / full)
		fmt.Fprintf(&svg, `<path d="M%d %dh%dv%dH%[1]dz" fill="#007d9c"/>`+"\n", labelWidth, y, length, barHeight)
		text(labelWidth+length+5, y+barHeight-3, "", formatNumber(mean))
	}
	mpi := labelWidth + int(longestBar/full)
	fmt.Fprintf(&svg, `<line x1="%d" x2="%[1]d" y1="%d" y2="%d" stroke="#e08a3c" stroke-width="2"/>`+"\n", mpi, titleHeight-5, bottom)
	text(mpi, bottom+barHeight, `text-anchor="middle"`, "MPI")
	return svg.String() + "</svg>\n"
}
