package c10d_test

import (
	"context"
	"errors"
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/mocks"
	"github.com/goc10d/goc10d/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	anything = gomock.Any()
	errBoom  = errors.New("boom")
)

func floats(n int) tensor.Tensor { return tensor.Of(make([]float32, n)) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func using(backend c10d.Backend) func(context.Context, c10d.Membership) (c10d.Backend, error) {
	return func(context.Context, c10d.Membership) (c10d.Backend, error) { return backend, nil }
}

// The place of the group that mocked returns.
const mockedRank, mockedSize = 1, 3

// mocked returns one rank of a group, and its backend. The other ranks only
// form it. The backend expects nothing yet, not even Close.
func mocked(t *testing.T) (*c10d.Group, *mocks.MockBackend) {
	controller, shared := gomock.NewController(t), store.NewMemory()
	groups, backends := make([]*c10d.Group, mockedSize), make([]*mocks.MockBackend, mockedSize)
	var ranks errgroup.Group
	for rank := range mockedSize {
		backends[rank] = mocks.NewMockBackend(controller)
		ranks.Go(func() (err error) {
			groups[rank], err = c10d.Init(t.Context(), c10d.Config{
				Store: shared, Rank: rank, Size: mockedSize, NewBackend: using(backends[rank]),
			})
			return err
		})
	}
	require.NoError(t, ranks.Wait())
	t.Cleanup(func() {
		controller.Finish() // or these calls could meet what the test expected
		for rank, g := range groups {
			backends[rank].EXPECT().Close(anything).AnyTimes()
			_ = g.Close() // the test may have broken it
		}
	})
	return groups[mockedRank], backends[mockedRank]
}

// blockRun makes the next Run signal its start, and then return what it is sent.
func blockRun(backend *mocks.MockBackend) (started <-chan struct{}, result chan<- error) {
	starts, results := make(chan struct{}), make(chan error, 1)
	backend.EXPECT().Run(anything, anything).DoAndReturn(func(context.Context, c10d.Call) error {
		close(starts)
		return <-results
	})
	return starts, results
}

// holdPost accepts the next Post, and stores its callback.
func holdPost(backend *mocks.MockBackend, call any, done *func(int, error)) {
	backend.EXPECT().Post(call, anything).Do(func(_ c10d.Call, callback func(int, error)) { *done = callback })
}

func opError(t testing.TB, err error) *c10d.OpError {
	t.Helper()
	var failure *c10d.OpError
	require.ErrorAs(t, err, &failure)
	return failure
}

func assertPending(t *testing.T, work *c10d.Work) {
	t.Helper()
	select {
	case <-work.Done():
		assert.Fail(t, "the call has ended", "with the error %v", work.Wait())
	default:
	}
}
