package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// A cluster is a job of two nodes, both on loopback.
type cluster struct {
	t    *testing.T
	port string
}

func newCluster(t *testing.T) cluster { return cluster{t, proctest.FreePort(t)} }

func (c cluster) start(node int, flags, text string) *proctest.Process {
	flags = fmt.Sprintf("--nnodes 2 --node_rank %d --master_addr 127.0.0.1 --master_port %s %s", node, c.port, flags)
	return proctest.Start(c.t, withEnv(script(flags, text), "C10D="+program))
}

func TestNodesAgreeOnRanksAndRunID(t *testing.T) {
	const text = `echo $WORLD_SIZE $GROUP_RANK $LOCAL_RANK $LOCAL_WORLD_SIZE $TORCHELASTIC_RUN_ID`
	c := newCluster(t)
	second := c.start(1, "-n 2", text)
	first := c.start(0, "-n 1", text).Result()

	id, found := strings.CutPrefix(strings.TrimSpace(first.Stdout), "[rank 0] 3 0 0 1 ")
	require.True(t, found, "%+v", first)
	assert.ElementsMatch(t, []string{"[rank 1] 3 1 0 2 " + id, "[rank 2] 3 1 1 2 " + id}, lines(second.Result().Stdout))
}

func TestRanksOfTwoNodesReduce(t *testing.T) {
	const text = `exec "$C10D" bench --sizes 1K --json`
	c := newCluster(t)
	first, second := c.start(0, "-n 2", text), c.start(1, "-n 1", text)
	assert.Equal(t, proctest.Result{}, second.Result())
	assert.Zero(t, first.Result().Code, first.Result().Stderr)
	assert.Contains(t, first.Result().Stdout, `"ranks":3`)
}

func TestNodeZeroServesUntilTheOthersEnd(t *testing.T) {
	c := newCluster(t)
	first, second := c.start(0, "", `echo pid $$`), c.start(1, "", `echo pid $$; exec sleep 300`)
	second.AwaitPIDs(1)
	proctest.AwaitState(t, 'Z', first.AwaitPIDs(1)...)

	client, err := store.Dial(t.Context(), "127.0.0.1:"+c.port)
	require.NoError(t, err)
	require.NoError(t, client.Close())

	require.NoError(t, second.Signal(syscall.SIGTERM))
	assert.Equal(t, 143, first.Result().Code)
	assert.Equal(t, "c10d run: node 1: stopped by signal 15 (terminated)\n", first.Result().Stderr)
}

func TestLosingNodeZeroStopsTheOthersUnlessItsRanksHaveFinished(t *testing.T) {
	const untilUSR1 = `trap "exit 0" USR1; echo pid $$; while :; do sleep 0.05; done`
	c := newCluster(t)
	first, second := c.start(0, "", untilUSR1), c.start(1, "", untilUSR1)
	second.AwaitPIDs(1)
	require.NoError(t, first.Kill())
	assert.Equal(t, 1, second.Result().Code)
	assert.Contains(t, second.Result().Stderr, "c10d run: node 0: its launcher died or was cut off")

	c = newCluster(t)
	first, second = c.start(0, "--node-timeout 2", "true"), c.start(1, "", untilUSR1)
	second.AwaitPIDs(1)
	assert.Contains(t, first.Result().Stderr, "closing the store")
	require.NoError(t, second.Signal(syscall.SIGUSR1))
	assert.Zero(t, second.Result().Code, second.Result().Stderr)
}

func TestAFailureStopsTheOtherNode(t *testing.T) {
	for failing := range 2 {
		c := newCluster(t)
		other := c.start(1-failing, "", `exec sleep 300`)
		assert.Equal(t, 7, c.start(failing, "", `exit 7`).Result().Code)
		assert.Equal(t, proctest.Result{
			Stderr: fmt.Sprintf("c10d run: node %d: rank %[1]d failed with exit code 7\n", failing), Code: 7,
		}, other.Result())
	}
}

func TestANodeThatLostAPeerReportsThatPeersFailure(t *testing.T) {
	c := newCluster(t)
	effect := c.start(0, "", fmt.Sprintf(`echo pid $$; echo %q >&2; exit 1`, c10d.ErrPeerLost))
	cause := c.start(1, "", `trap "exit 7" USR1; echo pid $$; while :; do sleep 0.05; done`)
	cause.AwaitPIDs(1)
	proctest.AwaitState(t, 'Z', effect.AwaitPIDs(1)...)
	require.NoError(t, cause.Signal(syscall.SIGUSR1))

	assert.Equal(t, 7, effect.Result().Code)
	assert.Contains(t, effect.Result().Stderr, "c10d run: node 1: rank 1 failed with exit code 7")
}

func TestAbsentNodesAreNamed(t *testing.T) {
	got := newCluster(t).start(0, "--nnodes 3 --node-timeout 0.2", "true").Result()
	assert.Equal(t, 1, got.Code)
	assert.Contains(t, got.Stderr, "nodes [1 2] did not arrive within 200ms")

	got = newCluster(t).start(1, "--node-timeout 0.2", "true").Result()
	assert.Equal(t, 1, got.Code)
	assert.Contains(t, got.Stderr, "reach node 0")
}

func TestStrayNodesAreRefusedAndTheJobGoesOn(t *testing.T) {
	c := newCluster(t)
	first := c.start(0, "--rdzv-id ours", "true")
	assert.Contains(t, c.start(1, "--nnodes 3", "true").Result().Stderr, "--nnodes is 3 here and 2 on node 0")
	assert.Contains(t, c.start(1, "--rdzv-id theirs", "true").Result().Stderr, "node 0 runs another job")

	second := c.start(1, "", `trap "exit 0" USR1; echo pid $$; while :; do sleep 0.05; done`)
	second.AwaitPIDs(1)
	assert.Contains(t, c.start(1, "", "true").Result().Stderr, "another launcher has taken --node-rank 1")
	require.NoError(t, second.Signal(syscall.SIGUSR1))
	assert.Equal(t, proctest.Result{}, first.Result())
}
