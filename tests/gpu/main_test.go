//go:build gpu

package gpu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// childVariable tells a copy of this program which rank it is, and where to meet the others.
const childVariable = "GPU_TEST_CHILD"

func isChild() bool { return os.Getenv(childVariable) != "" }

func TestMain(m *testing.M) {
	os.Exit(gpudoubles.Run(func() int {
		if !isChild() {
			panel = gpudoubles.Shared
		}
		return m.Run()
	}))
}

var gpus = sync.OnceValue(func() []tensor.DeviceInfo {
	found, err := tensor.Devices("cuda")
	if err != nil {
		panic(err)
	}
	return found
})

// gpuOf gives each rank a GPU of its own, as far as they last.
func gpuOf(rank int) tensor.Device { return gpus()[rank%len(gpus())].Device }

func needTwoGPUs(t *testing.T) {
	t.Helper()
	if len(gpus()) < 2 {
		t.Skip("needs two GPUs")
	}
}

// startRank runs the current test again in a new process.
func startRank(t *testing.T, rank int, storePath string, env ...string) *exec.Cmd {
	t.Helper()
	argv := thisTest(t)
	return start(t, append(env, childSetting(rank, "file://"+storePath)), argv[0], argv[1:]...)
}

func childSetting(rank int, initMethod string) string {
	return fmt.Sprintf("%s=%d %q", childVariable, rank, initMethod)
}

// thisTest returns a command line that runs only the current test.
func thisTest(t *testing.T) []string {
	t.Helper()
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	self, err := os.Executable()
	require.NoError(t, err)
	return []string{self, "-test.timeout=5m", "-test.run", strings.Join(levels, "/")}
}

// inProcess calls fn in a new process, for a setting that is read only once, and returns what it printed.
func inProcess(t *testing.T, setting string, fn func()) string {
	t.Helper()
	if isChild() {
		fn()
		return ""
	}
	return awaitRanks(t, []*exec.Cmd{startRank(t, 0, "", setting)})
}

// start runs a program until the test ends, at most. Its Stdout collects both of its outputs.
func start(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stdout = new(strings.Builder)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	return cmd
}

// inProcesses calls fn on each of cfg.Size ranks, which are processes, and returns what rank 0 printed.
func inProcesses(t *testing.T, cfg c10d.Config, fn func(testing.TB, *c10d.Group)) string {
	t.Helper()
	if isChild() {
		runRank(t, cfg, fn)
		return ""
	}
	return awaitRanks(t, startRanks(t, cfg.Size))
}

// onBackend calls fn on two ranks, which are processes if the backend allows it.
func onBackend(t *testing.T, backend string, fn func(testing.TB, *c10d.Group)) {
	t.Helper()
	if cfg := (c10d.Config{Backend: backend, Size: 2}); backend == "threaded" {
		c10dtest.RunConfig(t, cfg, fn)
	} else {
		inProcesses(t, cfg, fn)
	}
}

// awaitRanks expects the ranks to succeed, and returns what rank 0 printed.
func awaitRanks(t *testing.T, ranks []*exec.Cmd) string {
	t.Helper()
	for rank, process := range ranks {
		assert.NoError(t, process.Wait(), "rank %d:\n%s", rank, process.Stdout)
	}
	return fmt.Sprint(ranks[0].Stdout)
}

func startRanks(t *testing.T, size int) (ranks []*exec.Cmd) {
	t.Helper()
	storePath := filepath.Join(t.TempDir(), "store")
	for rank := range size {
		ranks = append(ranks, startRank(t, rank, storePath, ncclEnvironment(rank, size)...))
	}
	return ranks
}

// NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
func ncclEnvironment(rank, size int) []string {
	env := []string{"NCCL_SOCKET_IFNAME=lo"}
	if size > len(gpus()) {
		env = append(env, fmt.Sprint("NCCL_HOSTID=rank", rank))
	}
	return env
}

func asChild(t *testing.T, cfg c10d.Config) c10d.Config {
	t.Helper()
	_, err := fmt.Sscanf(os.Getenv(childVariable), "%d %q", &cfg.Rank, &cfg.InitMethod)
	require.NoError(t, err)
	cfg.Timeout = proctest.Timeout
	return cfg
}

func runRank(t *testing.T, cfg c10d.Config, fn func(testing.TB, *c10d.Group)) {
	t.Helper()
	g, err := c10d.Init(t.Context(), asChild(t, cfg))
	require.NoError(t, err)
	fn(t, g)
	require.NoError(t, g.Close())
}

// on copies values to a device until the test ends.
func on[T tensor.Element](t testing.TB, d tensor.Device, values ...T) tensor.Tensor {
	t.Helper()
	host := tensor.Of(values)
	x, err := tensor.New(d, host.DType(), len(values))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, x.Free()) })
	require.NoError(t, tensor.Copy(x, host))
	return x
}

func read[T tensor.Element](t testing.TB, x tensor.Tensor) []T {
	t.Helper()
	values := make([]T, x.Len())
	require.NoError(t, tensor.Copy(tensor.Of(values), x))
	return values
}

// sumRanks checks an all-reduce of a tensor on d.
func sumRanks(t testing.TB, g *c10d.Group, d tensor.Device) {
	t.Helper()
	x := on(t, d, 1, int32(g.Rank()))
	require.NoError(t, g.AllReduce(t.Context(), x, c10d.Sum))
	size := int32(g.Size())
	require.Equal(t, []int32{size, size * (size - 1) / 2}, read[int32](t, x))
}
