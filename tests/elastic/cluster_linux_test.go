package elastic

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

var launcher, worker string

func TestMain(m *testing.M) {
	proctest.Main(m, map[string]*string{"github.com/goc10d/goc10d/cmd/c10d": &launcher, "./worker": &worker})
}

// A cluster is three members of etcd.
type cluster struct {
	t           *testing.T
	command     func(argv ...string) *exec.Cmd
	endpoints   []string
	credentials []string // flags of etcdctl
	flags       [3][]string
	members     [3]*proctest.Process
}

func etcdProgram(t *testing.T, name string) string {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	path := filepath.Join(cache, "goc10d/kubernetes/bin", name)
	require.FileExists(t, path, "run scripts/install-kubernetes.sh")
	return path
}

func onThisHost(argv ...string) *exec.Cmd { return exec.Command(argv[0], argv[1:]...) }

func newCluster(t *testing.T, address string, command func(...string) *exec.Cmd) *cluster {
	c := planCluster(t, "http", address, command)
	c.restore()
	return c
}

// planCluster starts no member yet, so that the caller can add flags. The scheme is that of the clients.
func planCluster(t *testing.T, scheme, address string, command func(...string) *exec.Cmd) *cluster {
	c, dir := &cluster{t: t, command: command}, t.TempDir()
	var peers []string
	for i := range c.members {
		client, peer := scheme+"://"+address+":"+proctest.FreePort(t), "http://"+address+":"+proctest.FreePort(t)
		c.endpoints, peers = append(c.endpoints, client), append(peers, fmt.Sprintf("m%d=%s", i, peer))
		c.flags[i] = []string{
			etcdProgram(t, "etcd"), fmt.Sprint("--name=m", i), fmt.Sprint("--data-dir=", dir, "/", i), "--heartbeat-interval=50", "--election-timeout=500",
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client, "--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
		}
	}
	for i := range c.members {
		c.flags[i] = append(c.flags[i], "--initial-cluster="+strings.Join(peers, ","))
	}
	t.Cleanup(func() {
		for i := range c.members {
			c.kill(i)
		}
	})
	return c
}

func (c *cluster) kill(i int) {
	if m := c.members[i]; m != nil {
		_ = m.Kill() // the end of the test may have done so
		m.Result()
		c.members[i] = nil
	}
}

func (c *cluster) control(args ...string) ([]byte, error) {
	program := []string{etcdProgram(c.t, "etcdctl"), "--endpoints=" + strings.Join(c.endpoints, ",")}
	return c.command(slices.Concat(program, c.credentials, args)...).Output()
}

// restore starts the members that are missing, and waits until all are healthy.
func (c *cluster) restore() {
	for i, m := range c.members {
		if m == nil {
			c.members[i] = proctest.Start(c.t, c.command(c.flags[i]...))
		}
	}
	require.Eventually(c.t, func() bool {
		_, err := c.control("endpoint", "health")
		return err == nil
	}, proctest.Timeout, 50*time.Millisecond, "%s", &c.members[0].Stderr)
}
