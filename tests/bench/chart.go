package main

import (
	"fmt"
	"html"
	"math"
	"strings"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

// The chart has a panel of bars for each size. Lengths are in pixels.
const (
	panelsPerRow = 3
	labelWidth   = 150
	panelWidth   = 240
	longestBar   = 165
	rowHeight    = 18
	titleHeight  = 56
	// A bar is cut off, and ends in an arrow, at this many times the median bar of its panel.
	cutOff = 8
)

// chart draws a table as SVG.
func chart(t table) string {
	panelHeight := rowHeight * (len(t.contenders) + 2)
	width := labelWidth + panelWidth*panelsPerRow
	height := titleHeight + panelHeight*((len(t.sizes)+panelsPerRow-1)/panelsPerRow)
	var c canvas
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="sans-serif" font-size="12" fill="#1f2328">`+"\n", width, height)
	fmt.Fprintf(&c, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	c.text(12, 22, `font-size="15" font-weight="bold"`, t.title+", float32, one host")
	c.text(12, 40, `fill="#59636e"`, "Microseconds per call: shorter is faster. Each size has its own scale, and an arrow marks a bar that is cut off.")
	for i, size := range t.sizes {
		x, y := labelWidth+panelWidth*(i%panelsPerRow), titleHeight+panelHeight*(i/panelsPerRow)
		c.panel(t, size, x, y)
	}
	return c.String() + "</svg>\n"
}

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y int, attributes, text string) {
	fmt.Fprintf(c, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func (c *canvas) panel(t table, size, x, y int) {
	const barHeight, baseline = 13, 11
	c.text(x, y+baseline, `font-weight="bold"`, bench.FormatSize(size))
	full := fullScale(t, size)
	for _, each := range t.contenders {
		y += rowHeight
		if x == labelWidth {
			c.text(x-8, y+baseline, `text-anchor="end"`, t.entries[each.name].label)
		}
		micros := t.micros(each, size)
		if math.IsNaN(micros) {
			continue
		}
		length, tip := max(1, int(longestBar*min(micros/full, 1))), 0
		if micros > full {
			tip = 8
		}
		fmt.Fprintf(c, `<path d="M%d %dh%dl%d %gl%d %[5]gH%[1]dz" fill="%[7]s"/>`+"\n",
			x, y, length, tip, barHeight/2.0, -tip, color(each))
		c.text(x+length+tip+4, y+baseline, `font-size="11"`, formatNumber(micros))
	}
}

// fullScale returns the time that the longest uncut bar stands for.
func fullScale(t table, size int) (longest float64) {
	var times []float64
	for _, each := range t.contenders {
		if micros := t.micros(each, size); !math.IsNaN(micros) {
			times = append(times, micros)
		}
	}
	typical := median(times)
	for _, micros := range times {
		if micros <= cutOff*typical {
			longest = max(longest, micros)
		}
	}
	return longest
}

func color(c contender) string {
	switch {
	case strings.HasPrefix(c.name, onSlices.name):
		return "#007d9c"
	case c.isLibrary:
		return "#e08a3c"
	}
	return "#afb8c1"
}
