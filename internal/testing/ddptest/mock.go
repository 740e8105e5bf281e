package ddptest

import (
	"context"
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/mocks"
	"github.com/goc10d/goc10d/tensor"
)

// MockGroup returns a group of one rank on a mock backend, which its subgroups share. The backend
// calls averaging with each tensor that it is asked to average.
func MockGroup(t *testing.T, averaging func(context.Context, tensor.Tensor) error) *c10d.Group {
	backend := mocks.NewMockBackend(gomock.NewController(t))
	backend.EXPECT().Close(gomock.Any()).MinTimes(1)
	backend.EXPECT().Run(gomock.Any(), gomock.Any()).AnyTimes().DoAndReturn(func(ctx context.Context, call c10d.Call) error {
		switch {
		case call.Kind == c10d.KindAllGather:
			return tensor.Copy(call.Dst, call.Src)
		case call.Kind == c10d.KindAllGatherList:
			return tensor.Copy(call.DstList[0], call.Src)
		case call.Op != c10d.Avg:
			return nil
		case call.Kind == c10d.KindAllReduce:
			return averaging(ctx, call.Dst)
		}
		for _, grad := range call.DstList {
			if err := averaging(ctx, grad); err != nil {
				return err
			}
		}
		return nil
	})
	g, err := c10d.Init(t.Context(), c10d.Config{
		Size: 1, Store: store.NewMemory(),
		NewBackend: func(context.Context, c10d.Membership) (c10d.Backend, error) { return backend, nil },
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}
