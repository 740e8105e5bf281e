package integration_test

import (
	"fmt"
	"testing"
)

func TestConformance(t *testing.T) {
	runsEverywhere(t)
	onEach(t, func(t *testing.T, p platform) {
		if p.sizes == nil {
			p.sizes = []int{1, 2, 3, 8}
		}
		for _, n := range p.sizes {
			t.Run(fmt.Sprint("ranks=", n), func(t *testing.T) { p.run(t, n, p.suite.TestRank) })
		}
	})
}
