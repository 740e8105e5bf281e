package c10d_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/c10d"
)

func TestWaitAllOutlastsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, backend := mocked(t)
		var done func(int, error)
		holdPost(backend, anything, &done)
		refused := g.SendAsync(t.Context(), floats(1), mockedSize, 0)
		slow := g.RecvAsync(t.Context(), floats(1), 0, 0)
		time.AfterFunc(time.Minute, func() { done(0, nil) })

		assert.ErrorIs(t, c10d.WaitAll(nil, refused, slow), c10d.ErrInvalid)
		assert.Equal(t, 0, slow.Source(), "the receive was still running")
		assert.NoError(t, c10d.WaitAll())
	})
}
