//go:build backends

package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestJobsOfSeveralHostsAreClosedByDefault(t *testing.T) {
	launcher := buildProgram(t, "cmd/c10d", "")
	// apart returns two hosts with a home each.
	apart := func(t *testing.T) []host {
		hosts := newNetwork(t, 2)
		hosts[1].ConfigDir = t.TempDir()
		return hosts
	}
	fileOf := func(h host) string { return filepath.Join(h.ConfigDir, "goc10d", "token") }
	start := func(t *testing.T, h host, args string, env ...string) *proctest.Process {
		argv := h.Enter(append([]string{launcher}, strings.Fields(args)...)...)
		return proctest.Start(t, command(t, argv, slices.Concat([]string{"C10D_TOKEN=", "C10D_NO_TOKEN="}, env)...))
	}
	startNode := func(t *testing.T, hosts []host, node int, rest string, env ...string) *proctest.Process {
		return start(t, hosts[node], fmt.Sprintf("run --nnodes 2 --node-rank %d --master-addr %s %s", node, hosts[0].IPv4, rest), env...)
	}

	t.Run("a node joins once it has the file", func(t *testing.T) {
		hosts := apart(t)
		first := startNode(t, hosts, 0, "true")
		refused := startNode(t, hosts, 1, "true").Result()
		assert.Equal(t, 1, refused.Code)
		assert.Contains(t, refused.Stderr, "replace "+fileOf(hosts[1])+" on this host with a copy of that file from "+hosts[0].IPv4)
		assert.Contains(t, startNode(t, hosts, 1, "--no-token true").Result().Stderr, "leave out --no-token")

		secret, err := os.ReadFile(fileOf(hosts[0]))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(fileOf(hosts[1]), secret, 0o600))
		succeed(t, startNode(t, hosts, 1, "true"))
		succeed(t, first)
		assert.Contains(t, first.Stderr.String(), "refused "+hosts[1].IPv4+", which did not prove the token in "+fileOf(hosts[0]))
		assert.NotContains(t, first.Stderr.String()+refused.Stderr, strings.TrimSpace(string(secret)))
	})
	t.Run("rank 0 names a host that it has refused", func(t *testing.T) {
		hosts := apart(t)
		job := []string{"WORLD_SIZE=2", "MASTER_ADDR=" + hosts[0].IPv4, "MASTER_PORT=29500"}
		for _, program := range []string{"bench", "doctor --timeout=3s"} {
			second := start(t, hosts[1], program, append(job, "RANK=1")...)
			first := start(t, hosts[0], program, append(job, "RANK=0", "C10D_TIMEOUT=3")...)
			assert.Contains(t, second.Result().Stderr, "replace "+fileOf(hosts[1]), program)
			assert.Contains(t, first.Result().Stderr, "refused "+hosts[1].IPv4, program)
		}
	})
	t.Run("Python needs an open store", func(t *testing.T) {
		hosts := apart(t)
		for node := range hosts {
			assert.Regexp(t, "Python ranks cannot prove.* --no-token", startNode(t, hosts, node, "-m train", "PYTHON_EXEC=true").Result().Stderr)
		}
		first := startNode(t, hosts, 0, "--no-token -m train", "PYTHON_EXEC=true")
		succeed(t, startNode(t, hosts, 1, "-m train", "PYTHON_EXEC=true", "C10D_NO_TOKEN=1"))
		succeed(t, first)
		assert.NoFileExists(t, fileOf(hosts[0]))
	})
	t.Run("one node needs no home", func(t *testing.T) {
		hosts := apart(t)
		hosts[0].ConfigDir = os.DevNull
		succeed(t, start(t, hosts[0], "run -n 2 --master-addr "+hosts[0].IPv4+" "+launcher+" bench --sizes 8"))
		assert.Contains(t, startNode(t, hosts, 0, "true").Result().Stderr, "set C10D_TOKEN to the same secret on all hosts")
	})
}
