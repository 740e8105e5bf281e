//go:build gpu

package gpu

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// A job of three loses its member on GPU 0, so the others change their ranks and keep their GPUs. A newcomer then takes that GPU.
func TestAnElasticJobLosesARankAndGainsOne(t *testing.T) {
	for name, c := range map[string]struct {
		backend string
		signal  syscall.Signal
	}{
		"nccl killed":  {"nccl", syscall.SIGKILL},
		"nccl stopped": {"nccl", syscall.SIGSTOP},
		"auto killed":  {"auto", syscall.SIGKILL},
	} {
		t.Run(name, func(t *testing.T) {
			if isChild() {
				runMember(t, c.backend)
				return
			}
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			server := store.Serve(listener)
			defer server.Close()
			client := dialStore(t, server.Addr().String())
			var members []*exec.Cmd
			startMember := func(gpu int) {
				argv := thisTest(t)
				members = append(members, start(t, append(ncclEnvironment(gpu, 3), childSetting(gpu, server.Addr().String())), argv[0], argv[1:]...))
			}
			awaitStepOf := func(size int) {
				ctx, cancel := context.WithTimeout(t.Context(), proctest.Timeout)
				defer cancel()
				if !assert.NoError(t, client.Wait(ctx, steppedKey(size)), "a step of %d ranks", size) {
					for _, member := range members {
						_ = member.Process.Kill() // so that its output shows
					}
					awaitRanks(t, members)
					t.FailNow()
				}
			}

			if panel != nil {
				before := panel.Communicators.Load()
				defer func() {
					assert.Equal(t, before+1, panel.Communicators.Load(), "only the lost member leaves a communicator")
				}()
			}
			for gpu := range 3 {
				startMember(gpu)
			}
			awaitStepOf(3)
			if panel != nil { // the signal then finds all ranks inside a kernel
				inject(t, "ncclAllReduce", gpuOf(0), stall)
				awaitFault(t)
			}
			require.NoError(t, members[0].Process.Signal(c.signal))
			awaitStepOf(2)
			startMember(0)
			awaitRanks(t, members[1:])
			_ = members[0].Process.Kill()
			require.Error(t, members[0].Wait())
		})
	}
}

func steppedKey(size int) string { return fmt.Sprint("stepped/", size) }

func dialStore(t *testing.T, address string) *store.Client {
	client, err := store.Dial(t.Context(), address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// runMember adds the number of each step to weights on its GPU, until the job has shrunk, grown and made some more steps.
func runMember(t *testing.T, backend string) {
	const n = 100_003
	given := asChild(t, c10d.Config{})
	client, gpu := dialStore(t, given.InitMethod), gpuOf(given.Rank)
	weights, next := on(t, gpu, make([]int64, n)...), on(t, gpu, make([]int64, n)...)
	smallSteps := on(t, gpu, 0)
	state := &elastic.State{Tensors: func() (map[string]tensor.Tensor, error) {
		return map[string]tensor.Tensor{"weights": weights, "steps of two ranks": smallSteps}, nil
	}}
	step := func(ctx context.Context, g *elastic.Generation) error {
		values := read[int64](t, weights)
		for i := range values {
			values[i] += state.Step
		}
		require.NoError(t, tensor.Copy(next, tensor.Of(values)))
		// The minimum shows any member that is behind.
		if err := g.AllReduce(ctx, next, c10d.Min); err != nil {
			return err
		}
		require.NoError(t, tensor.Copy(weights, next))
		require.NoError(t, tensor.Copy(smallSteps, tensor.Of([]int{read[int](t, smallSteps)[0] + 3 - g.Size()})))
		state.Step++
		return nil
	}

	cfg := elastic.Config{Min: 2, Max: 3, Registry: elastic.StoreRegistry(client, "job"), Group: c10d.Config{Backend: backend, Timeout: proctest.Timeout}}
	require.NoError(t, elastic.Run(t.Context(), cfg, state, func(ctx context.Context, g *elastic.Generation) error {
		for made := 0; made < 5 || g.Size() < 3 || read[int](t, smallSteps)[0] == 0; made++ {
			if err := g.CheckMembers(ctx); err != nil {
				return err
			}
			if g.Size() < 3 && state.Step == 0 {
				continue // the third member is still starting
			}
			if err := step(ctx, g); err != nil {
				return err
			}
			require.NoError(t, client.Set(t.Context(), steppedKey(g.Size()), nil))
		}
		return nil
	}))
	assert.True(t, slices.Equal(slices.Repeat([]int64{state.Step * (state.Step - 1) / 2}, n), read[int64](t, weights)), "each of %d steps counts once", state.Step)
}
