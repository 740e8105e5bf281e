package elastic

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/elastic/elastictest"
	"github.com/goc10d/goc10d/c10d/elastic/etcd"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// open connects to the cluster as one more process would.
func (c *cluster) open(t *testing.T, cfg clientv3.Config, job string) (*etcd.Registry, *clientv3.Client) {
	cfg.Endpoints, cfg.Logger = c.endpoints, zap.NewNop()
	client, err := clientv3.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	registry, err := etcd.New(client, job)
	require.NoError(t, err)
	return registry, client
}

func (c *cluster) testRegistry(t *testing.T, cfg clientv3.Config) {
	elastictest.TestRegistry(t, func(t *testing.T, job string) (elastic.Registry, func()) {
		registry, client := c.open(t, cfg, job)
		return registry, func() { _ = client.Close() }
	})
}

func TestRegistry(t *testing.T) {
	c := newCluster(t, "127.0.0.1", onThisHost)
	suite := func(t *testing.T) { c.testRegistry(t, clientv3.Config{}) }
	t.Run("three members", suite)
	c.kill(0)
	t.Run("one is dead", suite)
}

// freeze stops the leader, or a follower.
func (c *cluster) freeze(client *clientv3.Client, role string) {
	frozen := slices.IndexFunc(c.endpoints, func(endpoint string) bool {
		status, err := client.Status(c.t.Context(), endpoint)
		require.NoError(c.t, err)
		return (status.Leader == status.Header.MemberId) == (role == "leader")
	})
	require.NoError(c.t, c.members[frozen].Signal(syscall.SIGSTOP))
}

// A frozen leader also holds up the renewals that the followers pass on to it.
func TestLeasesOutlastAFrozenMember(t *testing.T) {
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			c := newCluster(t, "127.0.0.1", onThisHost)
			registry, client := c.open(t, clientv3.Config{}, "job")
			const leases, ttl = 30, 2 * time.Second
			for i := range leases {
				_, err := registry.KeepAlive(t.Context(), strconv.Itoa(i), ttl)
				require.NoError(t, err)
			}

			c.freeze(client, role)
			ctx, cancel := context.WithTimeout(t.Context(), 3*ttl)
			defer cancel()
			var watching sync.WaitGroup
			for i := range leases {
				watching.Go(func() {
					assert.ErrorIs(t, registry.WaitExpired(ctx, strconv.Itoa(i)), context.DeadlineExceeded, "lease %d", i)
				})
			}
			watching.Wait()
		})
	}
}

func TestALeaseOutlastsARestartOfAllMembers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "127.0.0.1", onThisHost)
	registry, _ := c.open(t, clientv3.Config{}, "job")
	const ttl = 3 * time.Second
	_, err := registry.KeepAlive(t.Context(), "lease", ttl)
	require.NoError(t, err)
	for i := range c.members {
		c.kill(i)
	}
	time.Sleep(ttl)
	c.restore()
	ctx, cancel := context.WithTimeout(t.Context(), 2*ttl)
	defer cancel()
	assert.ErrorIs(t, registry.WaitExpired(ctx, "lease"), context.DeadlineExceeded)
}

// Each launcher stands for a host. None is special, and neither is any member of etcd.
func TestAJobSurvivesAnyHost(t *testing.T) {
	c, dir := newCluster(t, "127.0.0.1", onThisHost), t.TempDir()
	node := func() process {
		cmd := onThisHost(launcher, "run", "-n", "2", "--min-ranks", "1", "--max-restarts", "1", "--no-label",
			worker, "-job", "job", "-etcd", strings.Join(c.endpoints, ","), "-stop", dir+"/stop", "-silence", "2s")
		return process{Process: proctest.Start(t, cmd)}
	}
	await := func(p process, size int, after int) event {
		var last event
		require.Eventually(t, func() bool {
			last = p.last()
			return last.Kind == stepped && last.Size == size && last.Generation > after
		}, proctest.Timeout, 10*time.Millisecond, "%s%s", &p.Stdout, &p.Stderr)
		return last
	}
	first, second := node(), node()
	at := await(second, 4, 0)
	require.NoError(t, first.Kill())
	require.NoError(t, c.members[0].Signal(syscall.SIGSTOP))
	at = await(second, 2, at.Generation)

	// The launcher learns of an eviction through its ranks.
	require.NoError(t, syscall.Kill(at.PID, syscall.SIGSTOP))
	at = await(second, 1, at.Generation)
	await(second, 2, at.Generation)

	touch(t, dir+"/stop")
	got := second.Result()
	require.Zero(t, got.Code, got.Stderr)
	assert.Contains(t, got.Stderr, "died of signal 9 (killed); restart 1 of 1")
	assert.Equal(t, finished, second.last().Kind)

	again := node().Result()
	assert.NotZero(t, again.Code)
	assert.Contains(t, again.Stderr, "a new run needs a new name")
}
