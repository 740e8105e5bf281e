//go:build interop

package interop

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// mixedPython has the PyTorch that goes with the Gloo that these tests are built against.
var mixedPython = cmp.Or(os.Getenv("GOC10D_MIXED_PYTHON"), "/usr/bin/python3")

var readVersion = sync.OnceValues(func() ([]byte, error) {
	return exec.Command(mixedPython, "-c", "import torch; print(torch.__version__)").Output()
})

func mixedVersion(t *testing.T) (version string, current bool) {
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	text, err := readVersion()
	require.NoError(t, err, "%s needs PyTorch", mixedPython)
	return strings.TrimSpace(string(text)), text[0] == '2'
}

func newFile(t *testing.T) string { return "file://" + filepath.Join(t.TempDir(), "store") }

// startMixed makes this process one rank, and all others Python.
func startMixed(t *testing.T, scene, initMethod string, rank, size int) (goRank, []peer) {
	version, current := mixedVersion(t)
	ctx, cancel := context.WithCancel(testContext(t))
	t.Cleanup(cancel)
	var peers []peer
	for other := range size {
		if other != rank {
			p := startPython(t, mixedPython, "mixed.py", scene, initMethod, strconv.Itoa(other), strconv.Itoa(size))
			context.AfterFunc(p.ctx, cancel)
			peers = append(peers, p)
		}
	}
	g, err := c10d.Init(ctx, c10d.Config{PyTorch: version, InitMethod: initMethod, Rank: rank, Size: size})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	require.NoError(t, g.Barrier(ctx))
	return goRank{t, ctx, g, rank, size, current}, peers
}

func TestMixedGroupMakesEveryCall(t *testing.T) {
	stores := map[string]func(*testing.T) string{"file": newFile}
	if _, current := mixedVersion(t); current {
		stores["tcp"] = func(t *testing.T) string { return "tcp://127.0.0.1:" + freePort(t) }
	}
	for name, initMethod := range stores {
		for _, place := range [][2]int{{0, 2}, {1, 2}, {1, 3}} {
			t.Run(fmt.Sprintf("%s, Go is %d of %d", name, place[0], place[1]), func(t *testing.T) {
				r, peers := startMixed(t, "calls", initMethod(t), place[0], place[1])
				r.refusals()
				r.reductions()
				for root := range r.size {
					r.rooted(root)
				}
				r.exchanges()
				require.NoError(t, r.g.Barrier(r.ctx))
				for _, p := range peers {
					assert.NoError(t, p.finish())
				}
			})
		}
	}
}

// unanswered holds calls that an idle peer leaves waiting.
var unanswered = map[string]func(context.Context, *c10d.Group) *c10d.Work{
	"collective": func(ctx context.Context, g *c10d.Group) *c10d.Work {
		return g.AllReduceAsync(ctx, tensor.Of(ramp(0, part)), c10d.Sum)
	},
	"receive": func(ctx context.Context, g *c10d.Group) *c10d.Work {
		return g.RecvAsync(ctx, tensor.Of(ramp(0, part)), 1, 0)
	},
}

// settle lets a call get as far as waiting. The tests hold if it has not.
const settle = 200 * time.Millisecond

func TestMixedCallIsCancelledAndPythonLearnsOfIt(t *testing.T) {
	for name, start := range unanswered {
		t.Run(name, func(t *testing.T) {
			r, peers := startMixed(t, "idle", newFile(t), 0, 2)
			ctx, cancel := context.WithCancel(r.ctx)
			time.AfterFunc(settle, cancel)
			require.ErrorIs(t, start(ctx, r.g).Wait(), context.Canceled)
			require.ErrorIs(t, r.g.Barrier(r.ctx), c10d.ErrAborted)
			assert.NoError(t, peers[0].finish())
		})
	}
}

func TestMixedCallFailsWhenPythonDies(t *testing.T) {
	for name, start := range unanswered {
		t.Run(name, func(t *testing.T) {
			r, peers := startMixed(t, "idle", newFile(t), 0, 2)
			time.AfterFunc(settle, func() { _ = peers[0].process.Kill() })
			require.ErrorIs(t, start(testContext(t), r.g).Wait(), c10d.ErrPeerLost)
		})
	}
}

func TestMixedCallEndsOnClose(t *testing.T) {
	r, peers := startMixed(t, "idle", newFile(t), 0, 2)
	var works []*c10d.Work
	for _, start := range unanswered {
		works = append(works, start(r.ctx, r.g))
	}
	time.Sleep(settle)
	require.NoError(t, r.g.Close())
	for _, work := range works {
		assert.ErrorIs(t, work.Wait(), c10d.ErrClosed)
	}
	assert.NoError(t, peers[0].finish())
}

func TestMixedGroupRefusesTheOtherGenerationOfGloo(t *testing.T) {
	other := "2.14"
	if _, current := mixedVersion(t); current {
		other = "1.13"
	}
	_, err := c10d.Init(testContext(t), c10d.Config{PyTorch: other, InitMethod: newFile(t), Size: 2})
	require.ErrorIs(t, err, c10d.ErrUnavailable)
	assert.ErrorContains(t, err, "build it against")
}

func TestMixedExample(t *testing.T) {
	version, _ := mixedVersion(t)
	const example = "../../examples/pytorch"
	program, meeting := filepath.Join(t.TempDir(), "rank"), "--init-method="+newFile(t)
	require.NoError(t, command(t.Context(), t, "go", "build", "-tags", "gloo", "-o", program, example).Run())

	t.Setenv("WORLD_SIZE", "2")
	t.Setenv("RANK", "0")
	python := proctest.Start(t, exec.Command(mixedPython, example+"/rank.py", meeting))
	t.Setenv("RANK", "1")
	got := proctest.Run(t, exec.Command(program, "--pytorch", version, meeting))
	assert.Equal(t, proctest.Result{Stdout: "Go is rank 1 and has [11 22 33]\n"}, got)
	assert.Contains(t, python.Result().Stdout, "Python is rank 0 and has [11.0, 22.0, 33.0]\n")
}
