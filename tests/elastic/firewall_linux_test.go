package elastic

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/netns"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// Each newcomer has a host of its own, with one link that fails. None gets as far as to end the generation.
func TestNewcomersBehindFirewallsAreRejectedWhileTheJobRunsOn(t *testing.T) {
	require.NoError(t, netns.Check())
	hosts, stop := netns.NewNetwork(t, 8), t.TempDir()+"/stop"
	registry, near, far := hosts[0], hosts[1], hosts[2]
	registry.ServeStore(t)
	start := func(host netns.Host) process {
		cmd := host.Command(worker, "-job=job", "-backend=gloo", "-min=10", "-max=20", "-silence=500ms", "-stop="+stop, "-store="+registry.IPv4+":"+netns.StorePort)
		return process{Process: proctest.Start(t, cmd)}
	}
	var members []process
	for range 5 { // so that all trials run at once
		members = append(members, start(near), start(far))
	}
	require.Eventually(t, func() bool { return members[0].last().Kind == stepped }, proctest.Timeout, time.Millisecond)

	hosts[3].Firewall(t, "drop")
	hosts[4].Firewall(t, "reject")
	far.Firewall(t, "ip saddr "+hosts[5].IPv4+" drop")
	far.Firewall(t, "ip saddr "+hosts[6].IPv4+" reject")
	newcomers := map[process]string{
		start(hosts[3]): "has not reached this process at " + hosts[3].IPv4,
		start(hosts[4]): "has not reached this process at " + hosts[4].IPv4,
		start(hosts[5]): far.IPv4,
		start(hosts[6]): far.IPv4,
	}

	// Here the stores reach each other, and only the backend's new ports are closed.
	for _, host := range []netns.Host{near, far} {
		listening, err := host.Command("ss", "-Hltn").Output()
		require.NoError(t, err)
		ports := strings.ReplaceAll(strings.Join(regexp.MustCompile(`:\d+`).FindAllString(string(listening), -1), ","), ":", "")
		host.Firewall(t, "ip saddr "+hosts[7].IPv4+" tcp dport != {"+ports+"} drop")
	}
	newcomers[start(hosts[7])] = "a trial group"

	for p, reason := range newcomers {
		assert.Contains(t, p.Result().Stderr, "the job has rejected this process")
		assert.Contains(t, p.Result().Stderr, reason)
	}
	assert.Equal(t, 1, members[0].last().Generation)
	touch(t, stop)
	for _, p := range members {
		require.Zero(t, p.Result().Code, p.Result().Stderr)
	}
}
