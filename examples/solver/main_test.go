package main

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestProcessesFindTheExactSolution(t *testing.T) {
	got := proctest.Run(t, exec.Command(program, "-n", "3"))
	require.Zero(t, got.Code, got.Stderr)
	var iterations int
	var worst float64
	_, err := fmt.Sscanf(got.Stdout, "%d iterations on 3 rank(s), largest error %g\n", &iterations, &worst)
	require.NoError(t, err, got.Stdout)
	assert.Less(t, worst, 1e-10)
}

func TestStripsOfAnyHeight(t *testing.T) {
	const side = 7
	for _, ranks := range []int{1, 2, side} {
		c10dtest.Run(t, ranks, func(t testing.TB, g *c10d.Group) {
			s, err := newStrip(g, side)
			require.NoError(t, err)
			u, _, err := solve(t.Context(), s, s.sample(source))
			require.NoError(t, err)
			assert.InDeltaSlice(t, s.sample(exact), u, 1e-10)
		})
	}
}

func TestRefusesFewerRowsThanRanks(t *testing.T) {
	got := proctest.Run(t, exec.Command(program, "-grid", "1"))
	assert.Equal(t, 1, got.Code)
	assert.Contains(t, got.Stderr, "-grid is 1, but each of the 2 ranks needs a row")
}

var program string

func TestMain(m *testing.M) { proctest.Main(m, map[string]*string{".": &program}) }
