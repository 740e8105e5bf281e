package c10dtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// recorder is a test that notes what would have happened to it.
type recorder struct {
	testing.TB
	mu               sync.Mutex
	errors           []string
	stopped, skipped bool
}

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func (r *recorder) Fail()    {}
func (r *recorder) FailNow() { r.stopped = true }
func (r *recorder) SkipNow() { r.skipped = true }

// whileOthersWait has rank 1 do something while the others are in a call that no context ends.
func whileOthersWait(t *testing.T, act func(testing.TB, *c10d.Group)) *recorder {
	r := &recorder{TB: t}
	c10dtest.Run(r, 3, func(t testing.TB, g *c10d.Group) {
		if g.Rank() == 1 {
			act(t, g)
		}
		require.NoError(t, g.Barrier(context.Background()))
	})
	return r
}

func TestErrorNamesItsRankAndStopsNobody(t *testing.T) {
	r := whileOthersWait(t, func(t testing.TB, _ *c10d.Group) { t.Error("off by", 1) })
	assert.Equal(t, []string{"rank 1: off by 1"}, r.errors)
	assert.False(t, r.stopped)
}

func TestFatalStopsAllRanksAndIsTheOnlyFailure(t *testing.T) {
	r := whileOthersWait(t, func(t testing.TB, _ *c10d.Group) { t.Fatalf("%d%% wrong", 100) })
	assert.Equal(t, []string{"rank 1: 100% wrong"}, r.errors)
	assert.True(t, r.stopped)
}

func TestPanicFailsTheTest(t *testing.T) {
	r := whileOthersWait(t, func(testing.TB, *c10d.Group) { panic("boom") })
	require.Len(t, r.errors, 1)
	assert.Contains(t, r.errors[0], "rank 1: panic: boom")
	assert.True(t, r.stopped)
}

func TestSkipOnOneRankSkipsTheTest(t *testing.T) {
	r := whileOthersWait(t, func(t testing.TB, _ *c10d.Group) { t.Skip("no device") })
	assert.Empty(t, r.errors)
	assert.True(t, r.skipped)
}

func TestRankThatReturnsEarlyLeavesNobodyWaiting(t *testing.T) {
	r := &recorder{TB: t}
	c10dtest.Run(r, 2, func(t testing.TB, g *c10d.Group) {
		_, bounded := t.Context().Deadline()
		assert.True(t, bounded)
		if g.Rank() == 0 {
			assert.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrPeerLost)
		}
	})
	assert.Empty(t, r.errors)
}

// forwarder is a backend that hands each call to a threaded group.
type forwarder struct {
	*c10d.Group
	tamper func(*c10d.Call)
}

func forwarding(tamper func(*c10d.Call)) c10d.Config {
	return c10d.Config{Size: 3, NewBackend: func(ctx context.Context, m c10d.Membership) (c10d.Backend, error) {
		g, err := c10d.Init(ctx, c10d.Config{Backend: "threaded", Store: m.Store, Rank: m.Rank, Size: m.Size})
		return forwarder{g, tamper}, err
	}}
}

func (r forwarder) Run(ctx context.Context, call c10d.Call) error {
	r.tamper(&call)
	return scenario.Run(ctx, r.Group, call)
}

func (r forwarder) Post(call c10d.Call, done func(int, error)) error {
	return withdrawingForwarder{r}.PostContext(context.Background(), call, done)
}

func (r forwarder) Close(cause error) error {
	if cause != nil {
		r.Abort(cause)
	}
	return r.Group.Close()
}

type withdrawingForwarder struct{ forwarder }

func (r withdrawingForwarder) PostContext(ctx context.Context, call c10d.Call, done func(int, error)) error {
	work := scenario.Start(ctx, r.Group, call)
	go func() {
		err := work.Wait()
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) && r.Err() == nil {
			err = ctx.Err()
		}
		done(work.Source(), err)
	}()
	return nil
}

func TestSuiteChecksTheWithdrawalsOfACustomBackend(t *testing.T) {
	suite := c10dtest.Suite{Skip: func(name string) bool {
		return !strings.HasPrefix(name, "withdrawals/") && !strings.HasPrefix(name, "failures/cancel-")
	}}
	plain := forwarding(func(*c10d.Call) {})
	able := plain
	able.NewBackend = func(ctx context.Context, m c10d.Membership) (c10d.Backend, error) {
		backend, err := plain.NewBackend(ctx, m)
		return withdrawingForwarder{backend.(forwarder)}, err
	}
	c10dtest.RunConfig(t, able, suite.TestRank)

	r := &recorder{TB: t}
	c10dtest.RunConfig(r, plain, suite.TestRank)
	assert.True(t, r.stopped, "the suite passes a backend that cannot withdraw")

	suite.NoWithdrawals = true
	c10dtest.RunConfig(t, plain, suite.TestRank)
}

func only(name string) c10dtest.Suite {
	return c10dtest.Suite{Skip: func(each string) bool { return each != name }}
}

func TestSuitePassesASoundCustomBackend(t *testing.T) {
	only("reductions/ops").Test(t, forwarding(func(*c10d.Call) {}))
}

func TestSuiteCatchesFaultyBackends(t *testing.T) {
	for name, tamper := range map[string]func(*c10d.Call){
		"reductions/ops": func(call *c10d.Call) { // ignores the rank's own factor
			if _, ok := call.Op.Factor(); ok {
				call.Op = c10d.PreMulSum(2)
			}
		},
		"collectives/views": func(call *c10d.Call) { // ignores strides
			if call.Kind == c10d.KindBroadcast {
				call.Dst, _ = tensor.Wrap(call.Dst.UnsafePointer(), tensor.CPU, call.Dst.DType(), call.Dst.Shape(), nil)
			}
		},
		"collectives/lengths": func(call *c10d.Call) { // writes to every rank of a Reduce
			if call.Kind == c10d.KindReduce {
				call.Kind = c10d.KindAllReduce
			}
		},
	} {
		r := &recorder{TB: t}
		c10dtest.RunConfig(r, forwarding(tamper), only(name).TestRank)
		assert.True(t, r.stopped, name)
		assert.Regexp(t, `(?s)in `+name+`.*(element \d+ of|memory around)`, fmt.Sprint(r.errors))
	}
}

func TestSuiteExpectsWhatABackendLacksToBeRefused(t *testing.T) {
	suite := only("reductions/ops")
	suite.Lacks = func(op c10d.ReduceOp, _ tensor.DType) bool { return op == c10d.BitXor }
	suite.Test(t, forwarding(func(call *c10d.Call) {
		if call.Op == c10d.BitXor {
			call.Dst = tensor.Tensor{} // which the inner group refuses
		}
	}))

	r := &recorder{TB: t}
	c10dtest.RunConfig(r, forwarding(func(*c10d.Call) {}), suite.TestRank)
	assert.True(t, r.stopped, "a backend that has the op does not lack it")
}

type logRecorder struct {
	testing.TB
	lines []string
}

func (r *logRecorder) Logf(format string, args ...any) {
	r.lines = append(r.lines, fmt.Sprintf(format, args...))
}

func TestSuiteReportsTheCasesThatItSkips(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		r := &logRecorder{TB: t}
		only("groups/split").TestRank(r, g)
		assert.Contains(t, r.lines, "skipped reductions/ops: Suite.Skip leaves it out")
		assert.NotContains(t, fmt.Sprint(r.lines), "groups/split")
	})
}
