package c10d_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/facade/flight"
	"github.com/goc10d/goc10d/tensor"
)

// traced returns the ranks of a threaded job with the given settings.
func traced(t *testing.T, size int, cfg c10d.Config) []*c10d.Group {
	cfg.Backend, cfg.Store, cfg.Size = "threaded", store.NewMemory(), size
	groups := onEach(t, size, func(rank int) (*c10d.Group, error) {
		own := cfg
		own.Rank = rank
		return c10d.Init(t.Context(), own)
	})
	t.Cleanup(func() {
		for _, g := range groups {
			assert.NoError(t, g.Close())
		}
	})
	return groups
}

func onEach(t *testing.T, size int, form func(rank int) (*c10d.Group, error)) []*c10d.Group {
	groups := make([]*c10d.Group, size)
	var ranks errgroup.Group
	for rank := range size {
		ranks.Go(func() (err error) {
			groups[rank], err = form(rank)
			return err
		})
	}
	require.NoError(t, ranks.Wait())
	return groups
}

func onlyRecord(t *testing.T, dir string) (r flight.Record) {
	t.Helper()
	files := must(os.ReadDir(dir))
	require.Len(t, files, 1)
	require.NoError(t, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, files[0].Name()))), &r))
	return r
}

func states(calls []flight.Call) (described []string) {
	for _, c := range calls {
		described = append(described, c.String()+" "+string(c.State))
	}
	return described
}

func TestTheRecordNamesAValueCall(t *testing.T) {
	dir := t.TempDir()
	g := traced(t, 1, c10d.Config{TraceDir: dir})[0]
	must(c10d.AllGatherValues(t.Context(), g, "text"))
	require.NoError(t, g.DumpTrace())
	assert.Equal(t, []string{"AllGather(1 x Go value) done"}, states(onlyRecord(t, dir).Collectives))
}

func TestTheRecordDescribesEachCall(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	g := traced(t, 1, c10d.Config{TraceDir: dir})[0]
	require.NoError(t, g.AllReduce(ctx, floats(2), c10d.PreMulSum(0.5)))
	require.NoError(t, g.Broadcast(ctx, floats(1<<20), 0))
	require.Error(t, g.Reduce(ctx, floats(2), c10d.Max, 9))
	require.NoError(t, g.GatherAsync(ctx, floats(3), floats(3), 0).Wait())
	require.NoError(t, g.BroadcastCoalesced(ctx, []tensor.Tensor{floats(2), tensor.Of([]int8{1})}, 0, 64))
	require.NoError(t, must(g.Alloc(ctx, tensor.CPU, tensor.Float32, 4)).Free())
	sent := g.SendAsync(ctx, floats(1), 0, 7)
	must(g.Recv(ctx, floats(1), c10d.AnySource, 7))
	require.NoError(t, sent.Wait())
	require.Error(t, g.Send(ctx, floats(1), 5, 0))
	require.NoError(t, g.DumpTrace())

	r := onlyRecord(t, dir)
	assert.Equal(t, []string{
		"AllReduce(2 x float32, PreMulSum(0.5)) done",
		"Broadcast(1048576 x float32, root 0) done",
		"Reduce(2 x float32, Max, root 9) refused",
		"Gather(3 x float32, root 0) done",
		"BroadcastCoalesced(3 elements, root 0) done",
		"Alloc(16 x uint8) done",
		"AllGather(2 x int64) done",
	}, states(r.Collectives))
	assert.Equal(t, []string{
		"Send(1 x float32, peer 0, tag 7) done",
		"Recv(1 x float32, peer 0, tag 7) done",
		"Send(1 x float32, peer 5, tag 0) refused",
	}, states(r.Transfers))
	assert.Greater(t, r.Collectives[1].End, r.Collectives[0].Start)
	assert.Contains(t, r.Collectives[2].Error, "root 9 is outside")
	assert.Nil(t, r.Failure)
}

func TestACallCountsAsAWaitOnlyOnceTheProgramWaits(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	world := traced(t, 2, c10d.Config{TraceDir: dir})
	g := world[0]
	// Rank 1 joins each call only once rank 0 has been in it for a while.
	meet := func(call func() error) {
		t.Helper()
		before := g.Stats().Total().Waiting
		var calls errgroup.Group
		calls.Go(call)
		require.Eventually(t, func() bool { return g.Stats().Total().Waiting > before+time.Millisecond }, time.Minute, time.Millisecond)
		require.NoError(t, errors.Join(world[1].Barrier(ctx), calls.Wait()))
	}
	background, await := flight.InBackground(ctx)
	meet(func() error { return g.Barrier(ctx) })
	meet(func() error { return g.Barrier(background) })
	await()
	meet(func() error { return g.Barrier(background) })
	done := g.BarrierAsync(ctx).Done()
	meet(func() error { <-done; return nil })
	meet(func() error { g.BarrierAsync(ctx); return nil })
	g.RecvAsync(ctx, floats(1), 1, 0)
	require.NoError(t, world[1].Send(ctx, floats(1), 0, 0))
	require.Eventually(t, func() bool { return g.Stats().Total().Calls == 6 }, time.Minute, time.Millisecond)

	require.NoError(t, g.DumpTrace())
	r := onlyRecord(t, dir)
	whole := func(i int) time.Duration { return r.Collectives[i].End.Sub(r.Collectives[i].Start) }
	assert.Positive(t, whole(0))
	assert.Equal(t, whole(0), r.Collectives[0].Waited)
	assert.Zero(t, r.Collectives[1].Waited)
	assert.Equal(t, whole(2), r.Collectives[2].Waited)
	assert.Positive(t, r.Collectives[3].Waited)
	assert.Zero(t, r.Collectives[4].Waited)
	assert.Zero(t, r.Transfers[0].Waited)

	// Nothing shows that a goroutine has reached Wait, so a call may end before it does.
	var waited time.Duration
	for try := 0; try < 100 && waited == 0; try++ {
		meet(func() error { return g.BarrierAsync(ctx).Wait() })
		require.NoError(t, g.DumpTrace())
		waited = onlyRecord(t, dir).Collectives[5+try].Waited
	}
	assert.Positive(t, waited)
}

func TestDumpingWhileCallsHang(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	g := traced(t, 2, c10d.Config{TraceDir: dir})[0]
	var dumps errgroup.Group
	dumps.Go(g.DumpTrace)
	works := []*c10d.Work{g.RecvAsync(ctx, floats(1), 1, 0), g.AllReduceAsync(ctx, floats(1), c10d.Sum)}
	for range flight.Capacity {
		works = append(works, g.BarrierAsync(ctx))
	}
	dumps.Go(g.DumpTrace)
	require.NoError(t, dumps.Wait())

	r := onlyRecord(t, dir)
	assert.Equal(t, []string{"AllReduce(1 x float32, Sum) running", "Barrier queued"}, states(r.Collectives[:2]))
	assert.Equal(t, []string{"Recv(1 x float32, peer 1, tag 0) running"}, states(r.Transfers))

	g.Abort(errBoom)
	for _, work := range works {
		require.Error(t, work.Wait())
	}
	r = onlyRecord(t, dir)
	assert.Equal(t, "boom", r.Failure.Error)
	assert.Equal(t, flight.Failed, r.Collectives[0].State)
}

// The count is the whole process's, rounded down. Each run goes around the ring, so even one
// allocation a lap shows, while the few of other goroutines do not.
func TestRecordingAllocatesNothing(t *testing.T) {
	g, data := traced(t, 1, c10d.Config{TraceDir: t.TempDir()})[0], floats(2)
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		for range 2 * flight.Capacity {
			_ = g.AllReduce(context.Background(), data, c10d.Sum)
		}
	}))
}

func TestARankThatWaitsInAnotherGroupIsFound(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	world := traced(t, 2, c10d.Config{TraceDir: dir})
	pair := onEach(t, 2, func(rank int) (*c10d.Group, error) { return world[rank].Subgroup(ctx, "../a\x00/b", []int{0, 1}) })
	world[0].BarrierAsync(ctx)
	pair[1].BarrierAsync(ctx)
	require.NoError(t, world[0].DumpTrace())
	require.NoError(t, world[1].DumpTrace())

	attempts, skipped, err := flight.Read(dir)
	require.NoError(t, err)
	require.Empty(t, skipped)
	require.Len(t, attempts, 1)
	assert.Regexp(t, `rank 1 had not made it .* it was in Barrier of group "world/\.\./a\\x00/b"`, attempts[0].Diagnose())
}

func TestAFailedDumpIsLoggedAndHidesNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	var logged bytes.Buffer
	g := traced(t, 1, c10d.Config{TraceDir: file, Logger: slog.New(slog.NewTextHandler(&logged, nil))})[0]
	require.ErrorContains(t, g.DumpTrace(), "not a directory")

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err := g.Barrier(ended)
	require.ErrorIs(t, err, context.Canceled)
	assert.NotContains(t, err.Error(), "directory")
	assert.Regexp(t, `(?s)joining the job.*joined the group" group=world rank=0 size=1 backend=threaded`+
		`.*ERROR msg="c10d: the group failed".*op=Barrier.*WARN msg="c10d: cannot write the flight record"`, logged.String())
}

func TestDumpTraceNeedsADirectory(t *testing.T) {
	t.Setenv("C10D_TRACE_DIR", "")
	assert.ErrorIs(t, traced(t, 1, c10d.Config{})[0].DumpTrace(), c10d.ErrInvalid)
}
