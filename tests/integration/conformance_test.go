package integration_test

import (
	"fmt"
	"testing"
)

func TestConformance(t *testing.T) {
	onEach(t, func(t *testing.T, p platform) {
		for _, n := range []int{1, 2, 3, 8} {
			t.Run(fmt.Sprint("ranks=", n), func(t *testing.T) { p.run(t, n, p.suite.TestRank) })
		}
	})
}
