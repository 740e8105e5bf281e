package c10dtest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

// standIn takes the place of a test's *testing.T, which an example lacks.
type standIn struct{ testing.TB }

func (standIn) Helper()                  {}
func (standIn) Context() context.Context { return context.Background() }

func Example() {
	var t standIn
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		mean := []float32{float32(g.Rank())}
		if err := g.AllReduce(t.Context(), tensor.Of(mean), c10d.Avg); err != nil {
			t.Fatal(err)
		}
		fmt.Println(mean)
	})
	// Output:
	// [1]
	// [1]
	// [1]
}
