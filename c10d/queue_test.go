//go:build cgo && linux

package c10d_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func TestCloseMayComeAtAnyPointOfABlockingCall(t *testing.T) {
	for calls := range 200 {
		require.NoError(t, launch.Threads(t.Context(), 1, func(ctx context.Context, g *c10d.Group) error {
			closed := make(chan error)
			var err error
			for i := 0; err == nil; i++ {
				if i == calls {
					go func() { closed <- g.Close() }()
				}
				err = g.AllReduce(ctx, tensor.Of([]float32{1}), c10d.Sum)
			}
			assert.ErrorIs(t, err, c10d.ErrClosed)
			return <-closed
		}))
	}
}
