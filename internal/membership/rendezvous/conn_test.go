package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// testTimeout bounds what must happen; brief is a deadline that is meant to pass.
	testTimeout = time.Minute
	brief       = 50 * time.Millisecond
)

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// barrier fails unless its keys are new, and shared by all ranks.
func barrier(ctx context.Context, s store.Store, name any, rank, size int) error {
	var keys []string
	for each := range size {
		keys = append(keys, fmt.Sprint(name, "/", each))
	}
	if visits, err := s.Add(ctx, keys[rank], 1); visits != 1 {
		return errors.Join(errors.New("the keys are not new"), err)
	}
	return s.Wait(ctx, keys...)
}

var jobs atomic.Int32

// newJob returns the variables of a job on loopback. Its port is free and lies
// below the ephemeral range, so that no other socket takes it by chance.
func newJob(t *testing.T, size int) string {
	for range 100 {
		port := 10000 + (os.Getpid()*64+int(jobs.Add(1)))%10000
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			require.NoError(t, l.Close())
			return fmt.Sprintf("MASTER_ADDR=127.0.0.1;MASTER_PORT=%d;WORLD_SIZE=%d;", port, size)
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// newAgentJob serves a store as torchrun does.
func newAgentJob(t *testing.T, size int) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := store.Serve(l)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return fmt.Sprintf("TORCHELASTIC_USE_AGENT_STORE=True;MASTER_ADDR=127.0.0.1;MASTER_PORT=%d;WORLD_SIZE=%d;",
		l.Addr().(*net.TCPAddr).Port, size)
}

func planOf(t *testing.T, job string, rank int) Plan {
	return resolve(t, Request{}, fmt.Sprint(job, ";RANK=", rank))
}

func connect(t *testing.T, p Plan) *Conn {
	t.Helper()
	s, err := p.Connect(asynctest.Within(t, testTimeout))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close(t.Context())) })
	return s
}

// run is the life of a rank that does nothing but pass a barrier.
func run(ctx context.Context, p Plan, name any) error {
	s, err := p.Connect(ctx)
	if err != nil {
		return err
	}
	return errors.Join(barrier(ctx, s.Store, name, p.Rank, p.Size), s.Close(ctx))
}

func TestRanksConnectRepeatedlyByEveryMethod(t *testing.T) {
	const size = 3
	dir := t.TempDir()
	for name, c := range map[string]struct {
		Request
		env string
	}{
		"rank 0 serves":  {env: newJob(t, size)},
		"agent serves":   {env: newAgentJob(t, size)},
		"file":           {Request: Request{InitMethod: "file://" + filepath.Join(dir, "job")}},
		"caller's store": {Request: Request{Store: store.NewMemory()}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := asynctest.Within(t, testTimeout)
			require.NoError(t, errors.Join(asynctest.Together(size, func(rank int) error {
				r := c.Request
				r.Rank, r.Size, r.Getenv = rank, size, variables(c.env)
				p, err := Resolve(r)
				for i := 0; i < 5 && err == nil; i++ {
					err = run(ctx, p, i)
				}
				return err
			})...))
			assert.NoError(t, ctx.Err())
		})
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestRankZeroMayBeLateWithinTheDeadline(t *testing.T) {
	ctx, job := asynctest.Within(t, testTimeout), newJob(t, 2)
	early := planOf(t, job, 1)
	done := background(func() error { return run(ctx, early, 0) })

	_, err := early.Connect(asynctest.Within(t, brief))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	peer, _ := fault.Blamed(err)
	require.Zero(t, peer)
	require.ErrorContains(t, err, early.address.String())

	assert.NoError(t, errors.Join(run(ctx, planOf(t, job, 0), 0), <-done))
}

func TestRankZeroServesUntilTheOthersHaveLeft(t *testing.T) {
	ctx, job := asynctest.Within(t, testTimeout), newJob(t, 2)
	zero, one := connect(t, planOf(t, job, 0)), connect(t, planOf(t, job, 1))
	closed := background(func() error { return zero.Close(ctx) })
	require.NoError(t, one.Store.Set(ctx, "key", nil))
	assert.Empty(t, closed)
	assert.NoError(t, errors.Join(one.Close(ctx), <-closed, ctx.Err()))
}

func TestLosingTheServerEndsAWait(t *testing.T) {
	job := newJob(t, 2)
	zero, one := connect(t, planOf(t, job, 0)), connect(t, planOf(t, job, 1))
	waiting := background(func() error { return one.Store.Wait(asynctest.Within(t, testTimeout), "absent") })
	require.NoError(t, zero.Close(asynctest.Within(t, brief)))
	assert.ErrorIs(t, <-waiting, store.ErrLost)
}

func TestSecondClaimToARankIsRefusedOnConnecting(t *testing.T) {
	job := newJob(t, 2)
	connect(t, planOf(t, job, 0))
	connect(t, planOf(t, job, 1))
	_, err := planOf(t, job, 1).Connect(asynctest.Within(t, testTimeout))
	require.ErrorIs(t, err, fault.ErrMismatch)
	assert.ErrorContains(t, err, "claim rank 1")
}

func TestTwoJobsOnOnePortDoNotMerge(t *testing.T) {
	job := newJob(t, 2)
	connect(t, planOf(t, job+"TORCHELASTIC_RUN_ID=a", 0))
	for rank, want := range []string{"another job, or a second rank 0", "belongs to another job"} {
		_, err := planOf(t, job+"TORCHELASTIC_RUN_ID=b", rank).Connect(asynctest.Within(t, testTimeout))
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "MASTER_PORT")
	}
}

func TestRankZerosStoreAsksForTheToken(t *testing.T) {
	job := newJob(t, 2)
	connect(t, planOf(t, job+"C10D_TOKEN=ours", 0))
	_, err := planOf(t, job, 1).Connect(asynctest.Within(t, testTimeout))
	require.ErrorIs(t, err, store.ErrToken)
	connect(t, planOf(t, job+"C10D_TOKEN=ours", 1))
}

func TestRunsShareNoKeys(t *testing.T) {
	job := newAgentJob(t, 1)
	for _, id := range []string{"", "TORCHELASTIC_RUN_ID=a", "TORCHELASTIC_RUN_ID=b"} {
		visits, err := connect(t, planOf(t, job+id, 0)).Store.Add(t.Context(), "visits", 1)
		require.NoError(t, err)
		assert.EqualValues(t, 1, visits, id)
	}
}

func TestNodesWithDifferentRestartCountsShareTheirKeys(t *testing.T) {
	ctx := asynctest.Within(t, testTimeout)
	for _, job := range []string{newAgentJob(t, 2), newJob(t, 2)} {
		plans := []Plan{planOf(t, job+"TORCHELASTIC_RESTART_COUNT=0", 0), planOf(t, job+"TORCHELASTIC_RESTART_COUNT=1", 1)}
		assert.NoError(t, errors.Join(asynctest.Together(2, func(rank int) error { return run(ctx, plans[rank], 0) })...))
	}
}

func TestRankZeroAdmitsARestartedRankAgain(t *testing.T) {
	job := newJob(t, 2) + "TORCHELASTIC_RESTART_COUNT="
	connect(t, planOf(t, job+"0", 0))
	connect(t, planOf(t, job+"0", 1))
	connect(t, planOf(t, job+"1", 1))
	_, err := planOf(t, job+"1", 1).Connect(asynctest.Within(t, testTimeout))
	assert.ErrorContains(t, err, "claim rank 1")
}

func TestCallersStoreStaysOpen(t *testing.T) {
	client, err := store.Dial(asynctest.Within(t, testTimeout), planOf(t, newAgentJob(t, 1), 0).address.String())
	require.NoError(t, err)
	require.NoError(t, run(asynctest.Within(t, testTimeout), resolve(t, Request{Store: client, Size: 1}, ""), 0))
	assert.NoError(t, errors.Join(client.Set(t.Context(), "k", nil), client.Close()))
}

func TestConnectWithoutAnAddressSaysWhatToSet(t *testing.T) {
	_, err := resolve(t, Request{}, mpirun).Connect(t.Context())
	assert.ErrorContains(t, err, "mpirun -x MASTER_ADDR=HOST -x MASTER_PORT")
}

func TestLocalAddrIsThisEndOfTheStoreConnection(t *testing.T) {
	assert.Equal(t, "127.0.0.1", connect(t, planOf(t, newJob(t, 1), 0)).LocalAddr)
	assert.Zero(t, connect(t, resolve(t, Request{Store: store.NewMemory(), Size: 1}, "")).LocalAddr)
}

func TestLiteralAddressNeedsNoResolver(t *testing.T) {
	defer func(r *net.Resolver) { net.DefaultResolver = r }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		t.Error("a name was looked up")
		return nil, errors.ErrUnsupported
	}}
	job := newJob(t, 2)
	connect(t, planOf(t, job, 0))
	connect(t, planOf(t, job, 1))
}

func TestStoreListensOnlyWhereAsked(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "localhost"} {
		l, err := planOf(t, newJob(t, 2)+"MASTER_ADDR="+host, 0).listen(asynctest.Within(t, testTimeout))
		require.NoError(t, err)
		assert.True(t, l.Addr().(*net.TCPAddr).IP.IsLoopback(), l.Addr())
		require.NoError(t, l.Close())
	}
}

func TestTheLauncherTellsWhereTheStoresClientsAre(t *testing.T) {
	for env, want := range map[string]Clients{
		"": MaybeRemoteClients, "LOCAL_WORLD_SIZE=2": MaybeRemoteClients, "LOCAL_WORLD_SIZE=4": LocalClients,
	} {
		assert.Equal(t, want, planOf(t, plain+"MASTER_ADDR=head;"+env, 0).clients(), env)
	}
}

func TestRanksOnIPv4AndIPv6ShareOneStore(t *testing.T) {
	v6, err := net.Listen("tcp", "[::1]:0")
	proctest.Need(t, err, "no IPv6 loopback")
	v4, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listeners := []net.Listener{v4, v6}
	server := store.Serve(merge(listeners))
	ctx := asynctest.Within(t, testTimeout)
	assert.NoError(t, errors.Join(asynctest.Together(2, func(rank int) error {
		client, err := store.Dial(ctx, listeners[rank].Addr().String())
		if err != nil {
			return err
		}
		return errors.Join(barrier(ctx, client, "world", rank, 2), client.Close())
	})...))
	assert.NoError(t, server.Close())
}
