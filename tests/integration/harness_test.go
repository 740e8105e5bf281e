package integration_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/store"
)

// A job of real processes runs this test binary again for each rank, with
// -test.run naming the current test. There the test gets as far as its job, plays
// one rank in it, and stops. So a test, or a subtest, has at most one such job.

const (
	rankVariable = "GOC10D_TEST_IS_RANK"
	passedLine   = "this rank has passed\n"
	// testTimeout bounds each wait for a peer, and a job gets three times as long.
	testTimeout = 2 * time.Minute
)

type rankFunc = func(t testing.TB, g *c10d.Group)

// platform is a backend, and a way to start its ranks.
type platform struct {
	name, backend string
	// launch returns commands that run argv as n ranks: one each, or one for all.
	// It may skip the test. Without it, the ranks are goroutines.
	launch func(t *testing.T, n int, argv []string) []*exec.Cmd
	// suite holds the platform's excuses.
	suite c10dtest.Suite
	// sizes are the numbers of ranks for the suite, if the usual ones would take too long.
	sizes []int
	// brief marks a platform so much like another that it runs only the tests that call runsEverywhere.
	brief bool
	// killable says that each rank has its own command, and that the others outlive its death.
	killable bool
}

var (
	threaded = platform{name: "threaded", backend: "threaded"}
	shm      = platform{name: "shm", backend: "shm", launch: onThisHost, killable: true}

	platforms = []platform{threaded, shm}
)

var everywhere sync.Map // of the names of tests

// runsEverywhere makes onEach include the brief platforms in this test.
func runsEverywhere(t *testing.T) { everywhere.Store(t.Name(), nil) }

// onEach runs a subtest for each platform that all the filters accept, and fails if there is none.
func onEach(t *testing.T, test func(*testing.T, platform), filters ...func(platform) bool) {
	top, _, _ := strings.Cut(t.Name(), "/")
	_, includeBrief := everywhere.Load(top)
	chosen := slices.DeleteFunc(slices.Clone(platforms), func(p platform) bool {
		return p.brief && !includeBrief || slices.ContainsFunc(filters, func(accepts func(platform) bool) bool { return !accepts(p) })
	})
	require.NotEmpty(t, chosen, "the platforms of this build that the test runs on")
	for _, p := range chosen {
		t.Run(p.name, func(t *testing.T) { test(t, p) })
	}
}

// onAll is for a test that is one job on each platform.
func onAll(t *testing.T, n int, fn rankFunc, filters ...func(platform) bool) {
	onEach(t, func(t *testing.T, p platform) { p.run(t, n, fn) }, filters...)
}

func killable(p platform) bool  { return p.killable }
func processes(p platform) bool { return p.launch != nil }

// isRank reports whether this process is a rank, and not the test that started it.
func isRank() bool { return os.Getenv(rankVariable) != "" }

// run calls fn on n ranks, and fails the test unless all of them pass.
func (p platform) run(t *testing.T, n int, fn rankFunc) {
	t.Helper()
	p.runLosing(t, n, nil, fn)
}

// runLosing is run for a job in which the victims never return from fn. They are
// killed once all others have ended, or else left to end by themselves.
func (p platform) runLosing(t *testing.T, n int, victims []int, fn rankFunc) {
	t.Helper()
	switch {
	case p.launch == nil:
		c10dtest.RunConfig(t, c10d.Config{Backend: p.backend, Size: n}, fn)
	case isRank():
		p.runRank(t, fn)
	default:
		superviseJob(t, p.launch(t, n, rankArgv(t)), n, victims)
	}
}

func (p platform) join(ctx context.Context) (*c10d.Group, error) {
	return c10d.Init(ctx, c10d.Config{Backend: p.backend, Timeout: testTimeout})
}

// withTimeout forms a second group of all ranks. Init has that timeout too, so they start together.
func withTimeout(t testing.TB, world *c10d.Group, timeout time.Duration) *c10d.Group {
	require.NoError(t, world.Barrier(t.Context()))
	g, err := c10d.Init(t.Context(), c10d.Config{Backend: world.Backend(), Timeout: timeout})
	require.NoError(t, err)
	return g
}

func (p platform) runRank(t *testing.T, fn rankFunc) {
	g, err := p.join(t.Context())
	require.NoError(t, err)
	fn(t, g)
	require.NoError(t, g.Close())
	reportPass(t)
	t.SkipNow() // the rest of the test is for the process that started the job
}

// reportPass lets the starter tell a rank that passed from one that never ran.
func reportPass(t testing.TB) {
	if !t.Failed() {
		fmt.Print(passedLine)
	}
}

func rankArgv(t *testing.T) []string {
	binary, err := os.Executable()
	require.NoError(t, err)
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	return []string{binary, "-test.run=" + strings.Join(levels, "/"), fmt.Sprint("-test.timeout=", 3*testTimeout)}
}

// rankCommand is for a launch function. The command is killed when the test ends.
func rankCommand(t *testing.T, argv []string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{rankVariable + "=1", "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")}, env)
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// serveStore serves the job's store as torchrun does, and returns the variables that say so.
func serveStore(t *testing.T, host string) []string {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	server := store.Serve(listener)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return []string{
		"TORCHELASTIC_USE_AGENT_STORE=True", "MASTER_ADDR=" + host,
		fmt.Sprint("MASTER_PORT=", listener.Addr().(*net.TCPAddr).Port),
	}
}

func onThisHost(t *testing.T, n int, argv []string) []*exec.Cmd {
	env := append(serveStore(t, "127.0.0.1"), fmt.Sprint("WORLD_SIZE=", n))
	cmds := make([]*exec.Cmd, n)
	for rank := range cmds {
		cmds[rank] = rankCommand(t, argv, slices.Concat(env, []string{fmt.Sprint("RANK=", rank)})...)
	}
	return cmds
}

func superviseJob(t *testing.T, cmds []*exec.Cmd, n int, victims []int) {
	t.Helper()
	outputs := make([]bytes.Buffer, len(cmds))
	for i, cmd := range cmds {
		cmd.Stdout, cmd.Stderr = &outputs[i], &outputs[i]
		require.NoError(t, cmd.Start())
	}
	passed := 0
	for i, cmd := range cmds {
		if !slices.Contains(victims, i) {
			if err := cmd.Wait(); err != nil {
				t.Errorf("process %d: %v\n%s", i, err, &outputs[i])
			}
			passed += strings.Count(outputs[i].String(), passedLine)
		}
	}
	for _, i := range victims {
		if len(victims) < n {
			_ = cmds[i].Process.Kill() // it may be dead already
		}
		if err := cmds[i].Wait(); cmds[i].ProcessState.Exited() {
			t.Errorf("rank %d should have died by a signal, but ended with %v\n%s", i, err, &outputs[i])
		}
	}
	if !t.Failed() {
		require.Equal(t, n-len(victims), passed, "the ranks that ran to their end; the first printed:\n%s", &outputs[0])
	}
}
