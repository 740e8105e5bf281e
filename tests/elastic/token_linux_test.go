package elastic

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/netns"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestAnOpenRegistryAdmitsNobodyWithoutTheToken(t *testing.T) {
	require.NoError(t, netns.Check())
	hosts, stop := netns.NewNetwork(t, 2), filepath.Join(t.TempDir(), "stop")
	hosts[0].ServeStore(t)
	hosts[1].ConfigDir = t.TempDir()
	start := func(h netns.Host) *proctest.Process {
		return proctest.Start(t, h.Command(worker, "-job=j", "-stop="+stop, "-backend=auto", "-store="+hosts[0].IPv4+":"+netns.StorePort))
	}
	member := start(hosts[0])
	require.Eventually(t, func() bool { return strings.Contains(member.Stdout.String(), "stepped") }, jobTimeout, 5*time.Millisecond)

	stranger := start(hosts[1]).Result()
	assert.NotZero(t, stranger.Code)
	assert.NotContains(t, stranger.Stdout, "stepped")
	assert.Contains(t, stranger.Stdout+stranger.Stderr, "replace "+filepath.Join(hosts[1].ConfigDir, "goc10d", "token"))

	touch(t, stop)
	assert.Zero(t, member.Result().Code, "%s", &member.Stderr)
}
