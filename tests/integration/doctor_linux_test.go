//go:build backends

package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/netns"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// runDoctor runs a rank on each of the hosts, and returns their results. The first serves the store.
func runDoctor(t *testing.T, doctor string, hosts []host, env ...string) (results []proctest.Result) {
	env = append(env, "C10D_TOKEN=doctor-test-token", "MASTER_ADDR="+hosts[0].IPv4, "MASTER_PORT="+netns.StorePort, fmt.Sprint("WORLD_SIZE=", len(hosts)))
	var ranks []*proctest.Process
	for rank, h := range hosts {
		ranks = append(ranks, proctest.Start(t, command(t, h.Enter(doctor, "doctor", "--timeout=10s"), append(env, fmt.Sprint("RANK=", rank))...)))
	}
	for _, rank := range ranks {
		results = append(results, rank.Result())
	}
	return results
}

// behindNAT returns a host that reaches the network through the gateway, under the gateway's address.
func behindNAT(t *testing.T, gateway host) host {
	h := newHost(t)
	gateway.IP(t, "link add inner up type veth peer name eth0 netns "+h.Namespace, "address add 198.51.100.1/24 dev inner")
	h.IP(t, "address add 198.51.100.2/24 dev eth0", "link set eth0 up", "route add default via 198.51.100.1")
	require.NoError(t, gateway.Command("sh", "-c", `echo 1 >/proc/sys/net/ipv4/ip_forward &&
		nft 'table ip hide { chain leaving { type nat hook postrouting priority 100; oifname eth0 masquerade; }; }'`).Run())
	return h
}

func TestDoctorNamesTheLinksThatFail(t *testing.T) {
	doctor := buildProgram(t, "cmd/c10d", "")
	link := func(from, to int, rest string) string {
		return fmt.Sprintf(`\(rank %d\) to \S+ \(rank %d\) +no +%s`, from, to, rest)
	}
	for name, c := range map[string]struct {
		prepare func(t *testing.T, hosts []host)
		env     []string
		want    []string // all lines that say no
	}{
		"open": {prepare: func(*testing.T, []host) {}},
		"only-the-range": {func(t *testing.T, hosts []host) {
			for _, h := range hosts {
				h.Firewall(t, "tcp dport != { 29500, 7000-7100 } drop")
			}
		}, portRange(7000, 7100), nil},
		"half-of-the-range": {func(t *testing.T, hosts []host) {
			hosts[1].Firewall(t, "tcp dport > 7090 reject with tcp reset")
		}, portRange(7000, 7100), []string{
			link(0, 1, `192.0.2.2:7100: connection refused`), link(2, 1, `192.0.2.2:7100: connection refused`), "4 of 6 work",
		}},
		"dropped-one-way": {func(t *testing.T, hosts []host) {
			hosts[2].Firewall(t, "ip saddr "+hosts[1].IPv4+" drop")
		}, nil, []string{link(1, 2, `192.0.2.3:\d+: no answer within 4s`), "5 of 6 work"}},
		"long-packets-lost": {func(t *testing.T, hosts []host) {
			require.NoError(t, hosts[2].Command("nft", `table ip mtu { chain arriving { type filter hook input priority 0
				ip saddr `+hosts[1].IPv4+` ip length > 1000 drop; }; }`).Run())
		}, nil, []string{link(1, 2, `.*MTU`), link(2, 1, `.*MTU`), "4 of 6 work"}},
		"nat": {func(t *testing.T, hosts []host) { hosts[2] = behindNAT(t, hosts[2]) }, nil, []string{
			link(0, 2, `198.51.100.2:\d+: network is unreachable`), link(1, 2, `198.51.100.2:\d+`), "4 of 6 work",
		}},
		"too-few-ports": {func(*testing.T, []host) {}, portRange(7000, 7003), []string{`\(rank 0\) +no .*=7003 are 4 ports, and 2 ranks need 5`}},
		"wrong-interface": {func(t *testing.T, hosts []host) {
			for i, h := range hosts[:2] {
				h.IP(t, "link add fast0 up type bridge", fmt.Sprintf("address add 192.0.2.%d/32 dev fast0", 11+i))
			}
		}, []string{"FI_TCP_IFACE=fast0"}, []string{`\(rank 2\) +no +FI_TCP_IFACE=fast0 names no interface`, "4 of 6 work"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := newNetwork(t, 3)
			c.prepare(t, hosts)
			results := runDoctor(t, doctor, append(hosts, hosts[0]), c.env...)
			for rank, got := range results {
				assert.Equal(t, min(len(c.want), 1), got.Code, got.Stderr)
				assert.Equal(t, rank == 0, got.Stdout != "", "whether rank %d prints", rank)
			}
			_, report, found := strings.Cut(results[0].Stdout, "\nHosts\n")
			require.True(t, found, results[0])
			t.Log(report)
			failed := slices.DeleteFunc(strings.Split(report, "\n"), func(line string) bool { return !strings.Contains(line, "  no  ") })
			require.Len(t, failed, len(c.want))
			for i, want := range c.want {
				assert.Regexp(t, want, failed[i])
			}
			if c.want == nil {
				assert.Contains(t, report, "6 of 6 work")
			}
		})
	}
}

func TestAStoreBehindAFirewallIsNamed(t *testing.T) {
	doctor := buildProgram(t, "cmd/c10d", "")
	hosts := newNetwork(t, 2)
	hosts[0].Firewall(t, "drop")
	env := []string{"C10D_TOKEN=doctor-test-token", "C10D_HOST_TIMEOUT=2s"}
	node := proctest.Start(t, command(t, hosts[1].Enter(doctor, "run", "--nnodes=2", "--node-rank=1", "--node-timeout=3s", "--master-addr=192.0.2.1", "true"), env...))
	// Under mpirun, the host of rank 0 is known to be up.
	rank := proctest.Run(t, command(t, hosts[1].Enter(doctor, "bench"), append(env, "MASTER_ADDR=192.0.2.1", "MASTER_PORT=29500",
		"OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_LOCAL_SIZE=1")...))
	assert.Regexp(t, `no store at 192\.0\.2\.1:29500 .*its host has not answered for 2s`, rank.Stderr)
	assert.Contains(t, node.Result().Stderr, "no answer from 192.0.2.1:29500: node 0 is not up yet, or a firewall drops that port")
}
