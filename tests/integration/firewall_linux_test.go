//go:build backends

package integration_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/netns"
	"github.com/goc10d/goc10d/tensor"
)

func portRange(low, high int) []string {
	return []string{fmt.Sprint("FI_TCP_PORT_LOW_RANGE=", low), fmt.Sprint("FI_TCP_PORT_HIGH_RANGE=", high)}
}

// withEnv gives each rank of the platform these variables too.
func (p platform) withEnv(env ...string) platform {
	launch := p.launch
	p.launch = func(t *testing.T, n int, argv []string) []*exec.Cmd {
		cmds := launch(t, n, argv)
		for _, cmd := range cmds {
			cmd.Env = append(cmd.Env, env...)
		}
		return cmds
	}
	return p
}

func onBothLibfabrics(t *testing.T, test func(*testing.T, libfabric)) {
	for _, library := range []libfabric{debianFabric, condaFabric} {
		t.Run(library.name, func(t *testing.T) { test(t, library) })
	}
}

func together(int) int { return 0 }

// buildLibrary makes a shared library from C and a version script, and returns its path.
func buildLibrary(t *testing.T, code, versions string) string {
	folder := t.TempDir()
	source, script, library := filepath.Join(folder, "code.c"), filepath.Join(folder, "versions"), filepath.Join(folder, "library.so")
	require.NoError(t, os.WriteFile(source, []byte(code), 0o600))
	require.NoError(t, os.WriteFile(script, []byte(versions), 0o600))
	output, err := command(t, []string{"gcc", "-shared", "-fPIC", "-Wl,--version-script=" + script, "-o", library, source}).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return library
}

// slowListen leaves other ranks time to bind a port that one has bound, as libfabric's SO_REUSEADDR lets them.
const slowListen = `#include <sys/syscall.h>
#include <unistd.h>
int listen(int fd, int backlog) { usleep(20000); return syscall(SYS_listen, fd, backlog); }`

func TestRanksFillTheirRangeOfPorts(t *testing.T) {
	const size = 16
	onBothLibfabrics(t, func(t *testing.T, library libfabric) {
		// libfabric itself would read these as 0 and as an octal number.
		p := library.onHosts("", "fabric", together).withEnv(`FI_TCP_PORT_LOW_RANGE="7000"`, "FI_TCP_PORT_HIGH_RANGE=07015\r")
		if !isRank() {
			p = p.withEnv("LD_PRELOAD=" + buildLibrary(t, slowListen, "{ global: listen; };"))
		}
		p.run(t, size, func(t testing.TB, g *c10d.Group) {
			output, err := command(t, []string{"ss", "--no-header", "--listening", "--tcp", "sport >= 7000 and sport <= 7015"}).Output()
			require.NoError(t, err)
			assert.Equal(t, size, strings.Count(string(output), "\n"), "%s", output)
			requireSum(t, g)
		})
	})
}

func TestEveryRankLearnsThatThePortsRanOut(t *testing.T) {
	debianFabric.onHosts("", "fabric", together).withEnv(portRange(7000, 7001)...).refuses(t, 3, func(t *testing.T, err error) {
		require.ErrorIs(t, err, c10d.ErrUnavailable)
		require.ErrorContains(t, err, "FI_TCP_PORT_HIGH_RANGE=7001 is in use: a host needs two for each of its ranks")
	})
}

func TestGlooRefusesARangeOfPorts(t *testing.T) {
	overGloo("", "gloo", allApart).withEnv(portRange(7000, 7100)...).refuses(t, 2, func(t *testing.T, err error) {
		require.ErrorIs(t, err, c10d.ErrUnavailable)
		require.ErrorContains(t, err, "Gloo cannot keep to the ports from FI_TCP_PORT_LOW_RANGE=7000")
	})
}

// behindFirewalls has two hosts that admit only the store's port, and give all else the verdict.
func behindFirewalls(backend, verdict string) platform {
	return placed(backend, func(t *testing.T, a, b host) []placement {
		for _, h := range []host{a, b} {
			h.Firewall(t, "tcp dport != "+netns.StorePort+" "+verdict)
		}
		return []placement{{host: a}, {host: b}}
	})
}

func TestAFailedConnectionNamesItsAddress(t *testing.T) {
	const refuse = "reject with tcp reset"
	for name, c := range map[string]struct{ backend, verdict, want string }{
		"fabric-refused": {"fabric", refuse, `connecting to 192\.0\.2\.\d:\d+ failed: Connection refused`},
		"fabric-dropped": {"fabric", "drop", `connecting to 192\.0\.2\.\d:\d+ failed: Connection timed out`},
		"gloo-dropped":   {"gloo", "drop", `connecting to 192\.0\.2\.\d:\d+ failed: Connection timed out`},
		"gloo-refused":   {"gloo", refuse, `\[192\.0\.2\.\d\]:\d+: Connection refused`},
	} {
		t.Run(name, func(t *testing.T) {
			behindFirewalls(c.backend, c.verdict).withEnv("C10D_HOST_TIMEOUT=2s").refuses(t, 2, func(t *testing.T, err error) {
				require.ErrorIs(t, err, c10d.ErrPeerLost)
				require.Regexp(t, c.want, err)
			})
		})
	}
}

// Two ranks connect again for long data, which the receiver asks for.
func TestFabricConnectsOverALinkThatWasDown(t *testing.T) {
	for name, c := range map[string]struct {
		outage time.Duration
		want   string
	}{
		"briefly":  {time.Second, ""},
		"for-good": {testTimeout, `connecting to 192\.0\.2\.1:\d+ failed: No route to host`},
	} {
		t.Run(name, func(t *testing.T) {
			debianFabric.onHosts("", "fabric", allApart).withEnv("C10D_HOST_TIMEOUT=3s").run(t, 2, func(t testing.TB, g *c10d.Group) {
				if g.Rank() == 0 {
					require.NoError(t, command(t, []string{"nft", `table inet down { chain arriving { type filter hook input priority 0
						tcp flags == syn tcp dport != ` + netns.StorePort + ` reject with icmpx host-unreachable; }; }`}).Run())
					defer time.AfterFunc(c.outage, func() { assert.NoError(t, command(t, []string{"nft", "flush ruleset"}).Run()) }).Stop()
				}
				require.NoError(t, g.Barrier(t.Context()))
				err := syncedAfter(t.Context(), g, g.Broadcast(t.Context(), tensor.Of(make([]byte, 8<<20)), 0))
				if c.want == "" {
					require.NoError(t, err)
				} else {
					require.Regexp(t, c.want, err)
				}
			})
		})
	}
}

// The kernel accepts for a process that is stopped, and libfabric answers only once it goes on.
func TestAStoppedRankIsNotUnreachable(t *testing.T) {
	debianFabric.onHosts("", "fabric", allApart).withEnv("C10D_HOST_TIMEOUT=2s").run(t, 2, func(t testing.TB, g *c10d.Group) {
		x := tensor.Of(make([]byte, 8<<20))
		if g.Rank() == 0 {
			sent := g.SendAsync(t.Context(), x, 1, 0)
			require.NoError(t, g.Barrier(t.Context()))
			require.NoError(t, command(t, []string{"sh", "-c", "kill -STOP $PPID; sleep 3; kill -CONT $PPID"}).Run())
			require.NoError(t, sent.Wait())
		} else {
			require.NoError(t, g.Barrier(t.Context()))
			time.Sleep(300 * time.Millisecond)
			require.NoError(t, g.RecvAsync(t.Context(), x, 0, 0).Wait())
		}
		require.NoError(t, g.Barrier(t.Context()))
	})
}

func TestTheProviderForNCCLStopsNoJob(t *testing.T) {
	onBothLibfabrics(t, func(t *testing.T, library libfabric) {
		library.onHosts("", "auto", allApart).withEnv("FI_PROVIDER=efa").run(t, 2, func(t testing.TB, g *c10d.Group) {
			assert.Equal(t, "fabric", g.Backend())
			require.NoError(t, g.AllReduce(t.Context(), tensor.Of(slices.Repeat([]int{1}, 1<<18)), c10d.Sum))
		})
	})
}

func TestAnOldLibfabricIsRefusedByName(t *testing.T) {
	library := buildLibrary(t, "unsigned fi_version(void) { return 1 << 16 | 11; }", "FABRIC_1.0 { fi_version; };")
	output, err := command(t, []string{buildProgram(t, "cmd/c10d", ""), "doctor"}, "C10D_FABRIC_LIBRARY="+library).Output()
	require.NoError(t, err)
	assert.Regexp(t, `fabric +no .* is libfabric 1\.11, and goc10d needs 1\.12 or later: install conda-forge's`, string(output))
}
