package elastic_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T) *store.Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := store.Serve(listener)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server
}

func dial(t *testing.T, server *store.Server) *store.Client {
	client, err := store.Dial(t.Context(), server.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A job's members are goroutines. Unless a test says otherwise, they count until they are told to stop.
type job struct {
	*testing.T
	server   *store.Server
	cfg      elastic.Config
	stopping atomic.Bool
}

func newJob(t *testing.T, least, most int) *job {
	return &job{T: t, server: serve(t), cfg: elastic.Config{Min: least, Max: most, Silence: time.Minute, Group: c10d.Config{Backend: "shm"}}}
}

type member struct {
	cfg     elastic.Config
	state   elastic.State
	sum     []int64
	fn      func(context.Context, *elastic.Generation) error
	leave   chan struct{}
	cancel  context.CancelFunc
	revoke  atomic.Pointer[func()] // its lease
	size    atomic.Int64           // of the generation in which it last made a step
	local   atomic.Int64           // its local rank in that generation
	outcome chan error
}

// revocable lets a test end a lease, as silence would.
type revocable struct {
	elastic.Registry
	m *member
}

func (r revocable) KeepAlive(ctx context.Context, lease string, ttl time.Duration) (func(), error) {
	revoke, err := r.Registry.KeepAlive(ctx, lease, ttl)
	r.m.revoke.Store(&revoke)
	return revoke, err
}

func (j *job) start(adjust ...func(*member)) *member {
	m := &member{cfg: j.cfg, sum: []int64{0}, leave: make(chan struct{}), outcome: make(chan error, 1)}
	m.cfg.Registry, m.cfg.Leave = revocable{elastic.StoreRegistry(dial(j.T, j.server), "job"), m}, m.leave
	m.state.Tensors = func() (map[string]tensor.Tensor, error) {
		return map[string]tensor.Tensor{"sum": tensor.Of(m.sum)}, nil
	}
	m.fn = func(ctx context.Context, g *elastic.Generation) error { return j.count(ctx, g, m) }
	for _, apply := range adjust {
		apply(m)
	}
	var ctx context.Context
	ctx, m.cancel = context.WithTimeout(j.Context(), proctest.Timeout)
	go func() {
		defer func() {
			if value := recover(); value != nil {
				m.outcome <- fmt.Errorf("panic: %v", value)
			}
		}()
		m.outcome <- elastic.Run(ctx, m.cfg, &m.state, m.fn)
	}()
	return m
}

func (j *job) count(ctx context.Context, g *elastic.Generation, m *member) error {
	for ; ; m.state.Step++ {
		if err := g.CheckMembers(ctx); err != nil {
			return err
		}
		stop := []bool{j.stopping.Load()}
		if err := g.AllReduce(ctx, tensor.Of(stop), c10d.Max); err != nil || stop[0] {
			return err
		}
		m.sum[0] += m.state.Step + 1
		m.local.Store(int64(g.LocalRank()))
		m.size.Store(int64(g.Size()))
		time.Sleep(time.Millisecond)
	}
}

func (j *job) await(condition func() bool) {
	j.Helper()
	require.Eventually(j, condition, proctest.Timeout, time.Millisecond)
}

// awaitSize returns once the members have made a step in a generation of their own number.
func (j *job) awaitSize(members ...*member) {
	j.Helper()
	for _, m := range members {
		m.size.Store(0)
		j.await(func() bool { return m.size.Load() == int64(len(members)) })
	}
}

// awaitAdmitted returns once so many newcomers have passed their trial, and wait.
func (j *job) awaitAdmitted(n int) {
	j.Helper()
	j.await(func() bool {
		return n == len(slices.DeleteFunc(j.record().Members, func(m generation.Member) bool { return m.Standing != generation.Admitted }))
	})
}

func (j *job) record() generation.Record {
	encoded, err := dial(j.T, j.server).Get(j.Context(), generation.RecordKey("job"))
	require.NoError(j, err)
	r, err := generation.Decode(encoded)
	require.NoError(j, err)
	return r
}

// finish checks that the members end alike, having made each step once.
func (j *job) finish(members ...*member) {
	j.Helper()
	j.stopping.Store(true)
	for _, m := range members {
		require.NoError(j, <-m.outcome)
		steps := members[0].state.Step
		require.Equal(j, steps, m.state.Step)
		require.Equal(j, steps*(steps+1)/2, m.sum[0])
	}
}
