package checkpoint

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
)

// Rank 1 stays away, so the first save cannot end before the second starts.
func TestSavesThatRaceBreakTheGroup(t *testing.T) {
	const message = "a checkpoint began while another goroutine was in a checkpoint"
	dirs := []string{t.TempDir(), t.TempDir()}
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		var saving sync.WaitGroup
		for _, dir := range dirs {
			if g.Rank() == 0 {
				saving.Go(func() { assert.ErrorContains(t, SaveSharded(t.Context(), g, dir, halves(g, 1), nil), message) })
			}
		}
		saving.Wait()
		<-g.Done()
		assert.ErrorContains(t, g.Err(), message)
	})
}
