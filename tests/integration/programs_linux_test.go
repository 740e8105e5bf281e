//go:build backends

package integration_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// buildProgram builds a folder of the repository as a user would.
func buildProgram(t *testing.T, folder, tags string) string {
	program := filepath.Join(t.TempDir(), filepath.Base(folder))
	output, err := command(t, []string{"go", "build", "-buildvcs=false", "-tags=" + tags, "-o", program, "../../" + folder}).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func succeed(t *testing.T, p *proctest.Process) string {
	t.Helper()
	result := p.Result()
	require.Zero(t, result.Code, "%s%s", result.Stdout, result.Stderr)
	return result.Stdout
}

// onTwoNodes starts two ranks on each of two hosts. wrap returns what goes before a node's command.
func onTwoNodes(t *testing.T, launcher, masterAddr string, wrap func(node int, hosts []host) []string, argv ...string) (nodes [2]*proctest.Process) {
	hosts := newNetwork(t, 2)
	if masterAddr == "" {
		masterAddr = hosts[0].IPv4
	}
	for node, h := range hosts {
		var line []string
		if wrap != nil {
			line = wrap(node, hosts)
		}
		line = append(line, launcher, "run", "--nnodes", "2", "--node_rank", fmt.Sprint(node), "--master_addr", masterAddr, "-n", "2")
		nodes[node] = proctest.Start(t, command(t, h.Enter(append(line, argv...)...)))
	}
	return nodes
}

// asDebianNames calls the hosts node0 and node1, and has each resolve its own name to loopback.
func asDebianNames(t *testing.T) func(int, []host) []string {
	return func(node int, hosts []host) []string {
		path := filepath.Join(t.TempDir(), "hosts")
		table := fmt.Sprintf("127.0.0.1 localhost\n127.0.1.1 node%d\n%s node%d\n", node, hosts[1-node].IPv4, 1-node)
		require.NoError(t, os.WriteFile(path, []byte(table), 0o600))
		script := fmt.Sprintf(`hostname node%d && mount --bind "$0" /etc/hosts && exec "$@"`, node)
		return []string{"unshare", "--uts", "--mount", "sh", "-c", script, path}
	}
}

func TestTrainingLearnsAlikeEverywhere(t *testing.T) {
	const epochs = "-epochs=8"
	plain := buildProgram(t, "examples/train", "")
	onOneHost := succeed(t, proctest.Start(t, command(t, []string{plain, epochs, "-n", "4"})))
	// Sums in another order round differently, which may tip one of the 355 test digits.
	expectAlike := func(t *testing.T, output string) {
		assert.Contains(t, output, "4 rank(s)")
		for pattern, delta := range map[string]float64{`epoch +2/\d+  loss (\S+)`: 1e-3, `test accuracy (\S+)`: 0.0035} {
			assert.InDelta(t, captured(t, pattern, onOneHost), captured(t, pattern, output), delta, pattern)
		}
		t.Log("accuracy", captured(t, `test accuracy (\S+)`, output), "against", captured(t, `test accuracy (\S+)`, onOneHost))
	}

	for _, m := range mpiLibraries {
		t.Run(m.name, func(t *testing.T) {
			mpirun := command(t, newHost(t).Enter(m.mpirun(t, 4, plain, epochs)...), "C10D_BACKEND=mpi", "TMPDIR="+shortTempDir(t))
			expectAlike(t, succeed(t, proctest.Start(t, mpirun)))
		})
	}
	t.Run("two-hosts", func(t *testing.T) {
		proctest.Need(t, errors.Join(glooError(), backendError("fabric")), "")
		launcher := buildProgram(t, "cmd/c10d", "")
		for _, train := range []string{plain, buildProgram(t, "examples/train", "gloo")} {
			for masterAddr, wrap := range map[string]func(int, []host) []string{"": nil, "node0": asDebianNames(t)} {
				nodes := onTwoNodes(t, launcher, masterAddr, wrap, train, epochs)
				expectAlike(t, succeed(t, nodes[0]))
				succeed(t, nodes[1])
			}
		}
	})
}

// captured takes the last match, because Open MPI gives ranks a terminal, where a line is redrawn.
func captured(t *testing.T, pattern, output string) float64 {
	all := regexp.MustCompile(pattern).FindAllStringSubmatch(output, -1)
	require.NotEmpty(t, all, output)
	value, err := strconv.ParseFloat(all[len(all)-1][1], 64)
	require.NoError(t, err)
	return value
}

func TestHostsWithoutAnEngineSayHowToGetOne(t *testing.T) {
	launcher := buildProgram(t, "cmd/c10d", "")
	t.Setenv("C10D_FABRIC_LIBRARY", "/absent/libfabric.so")
	var stderr string // the first node to fail ends the other
	for _, node := range onTwoNodes(t, launcher, "", nil, launcher, "bench", "--sizes", "1K") {
		result := node.Result()
		assert.NotZero(t, result.Code)
		stderr += result.Stderr
	}
	assert.Contains(t, stderr, "the job spans 2 hosts")
	assert.Contains(t, stderr, "install libfabric1 (Debian) or libfabric (conda-forge)")
}

func TestAProgramMayStartMPIItself(t *testing.T) {
	proctest.Need(t, command(t, []string{"pkg-config", "ompi-c"}).Run(), "run scripts/install-mpi.sh")
	program := buildProgram(t, "tests/integration/testdata/ownmpi", "")
	run := func(argv ...string) string {
		return succeed(t, proctest.Start(t, command(t, newHost(t).Enter(openMPI4.mpirun(t, 2, argv...)...), openMPI4.env(t)...)))
	}
	assert.Equal(t, strings.Repeat("2 2 <nil>\n", 4), run(program))
	assert.Equal(t, 4, strings.Count(run(program, "-level=0"), "without MPI_THREAD_MULTIPLE"))
}
