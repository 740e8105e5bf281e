package safetensors

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/tensor"
)

type cancellingWriter struct {
	cancel  context.CancelFunc
	written int
}

func (w *cancellingWriter) Write(data []byte) (int, error) {
	w.cancel()
	w.written += len(data)
	return len(data), nil
}

func TestALongTensorStopsAtTheTileInWhichItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	w := &cancellingWriter{cancel: cancel}
	assert.ErrorIs(t, writeElements(ctx, w, tensor.Of(make([]byte, 10*tileBytes))), context.Canceled)
	assert.EqualValues(t, tileBytes, w.written)
}
