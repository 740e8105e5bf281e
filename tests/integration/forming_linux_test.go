package integration_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// beforeInit is a job of processes that call Init themselves.
func (p platform) beforeInit(t *testing.T, n int, victims []int, fn func(rank string)) {
	if !isRank() {
		superviseJob(t, p.launch(t, n, rankArgv(t)), n, victims)
		return
	}
	fn(os.Getenv("RANK"))
	reportPass(t)
}

// servedByRankZero is onThisHost without a launcher's store.
func servedByRankZero(t *testing.T, n int, argv []string) []*exec.Cmd {
	cmds, port := onThisHost(t, n, argv), proctest.FreePort(t)
	for _, cmd := range cmds {
		cmd.Env = append(cmd.Env, "TORCHELASTIC_USE_AGENT_STORE=False", "MASTER_PORT="+port)
	}
	return cmds
}

func jobAddress() string { return net.JoinHostPort(os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT")) }

// arrivalHook is the job's store. It calls back each time this rank has arrived where a group forms.
type arrivalHook struct {
	*store.Client
	arrived func()
}

func (s arrivalHook) Add(ctx context.Context, key string, delta int64) (int64, error) {
	sum, err := s.Client.Add(ctx, key, delta)
	if strings.HasSuffix(key, "/arrived") {
		s.arrived()
	}
	return sum, err
}

// dieOnceArrived watches the world's first round until n ranks wait in it.
func dieOnceArrived(ctx context.Context, n int64) {
	client, err := store.Dial(ctx, jobAddress())
	if err != nil {
		panic(err)
	}
	job, name := store.Prefixed(client, "goc10d/run=none"), sha256.Sum256([]byte("world"))
	id, err := job.Get(ctx, fmt.Sprintf("group/%x", name[:16]))
	for arrived := int64(0); err == nil && arrived < n; {
		arrived, err = job.Add(ctx, fmt.Sprintf("round/%s/arrived", id), 0)
	}
	die()
}

func TestInitNamesARankKilledWhileAnotherIsLate(t *testing.T) {
	for name, c := range map[string]struct {
		launch func(*testing.T, int, []string) []*exec.Cmd
		victim int
	}{
		"launcher serves": {onThisHost, 1},
		"rank 0 serves":   {servedByRankZero, 1},
		"server dies":     {servedByRankZero, 0},
	} {
		t.Run(name, func(t *testing.T) {
			platform{launch: c.launch}.beforeInit(t, 3, []int{c.victim}, func(rank string) {
				t.Setenv("WORLD_SIZE", "4")
				if rank == fmt.Sprint(c.victim) {
					go dieOnceArrived(t.Context(), 3)
				}
				_, err := shm.join(t.Context())
				requireFault(t, err, c10d.ErrPeerLost, c.victim)
			})
		})
	}
}

func TestInitNamesARankKilledWhileItConnects(t *testing.T) {
	shm.beforeInit(t, 3, []int{1}, func(string) {
		connect := func(ctx context.Context, m c10d.Membership) (c10d.Backend, error) {
			if m.Rank == 1 {
				die()
			}
			return nil, m.Store.Wait(ctx, "address of rank 1")
		}
		_, err := c10d.Init(t.Context(), c10d.Config{NewBackend: connect, Timeout: testTimeout})
		requireFault(t, err, c10d.ErrPeerLost, 1)
	})
}

func TestSubgroupNamesTheDeadMemberToOneThatComesLate(t *testing.T) {
	const first, victim, late = 0, 1, 2
	losing(t, 3, victim, func(t testing.TB, g *c10d.Group) {
		others := survivors(t, g, victim)
		switch g.Rank() {
		case victim:
			die()
		case late:
			require.ErrorIs(t, others.Barrier(t.Context()), c10d.ErrPeerLost)
		}
		_, err := g.Subgroup(t.Context(), "all", []int{first, victim, late})
		requireFault(t, err, c10d.ErrPeerLost, victim)
		if g.Rank() == first {
			reportPass(t)
			syscall.Exit(0) // to the late rank, this is a second death
		}
	})
}

func TestSplitNamesARankKilledAfterItsColorWasGathered(t *testing.T) {
	onEach(t, func(t *testing.T, p platform) {
		p.beforeInit(t, 3, []int{1}, func(rank string) {
			s := &arrivalHook{dialJob(t), func() {}}
			g, err := c10d.Init(t.Context(), c10d.Config{Backend: p.backend, Timeout: testTimeout, Store: s})
			require.NoError(t, err)
			if rank == "1" {
				s.arrived = die
			}
			_, err = g.Split(t.Context(), 0, -g.Rank())
			requireFault(t, err, c10d.ErrPeerLost, 1)
			require.NoError(t, g.Close())
		})
	}, killable)
}

func dialJob(t *testing.T) *store.Client {
	client, err := store.Dial(t.Context(), jobAddress())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func TestSubgroupIgnoresADeadOutsiderAndAMemberThatLeavesAfterIt(t *testing.T) {
	losing(t, 4, 3, func(t testing.TB, g *c10d.Group) {
		if survivors(t, g, 3) == nil {
			die()
		}
		_, err := g.Subgroup(t.Context(), "rest", []int{0, 1, 2})
		require.NoError(t, err)
	})
}

func TestShmRefusesARankOfAnotherUser(t *testing.T) {
	const nobody = 65534
	trial := exec.CommandContext(t.Context(), "true")
	trial.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, NoSetGroups: true}}
	proctest.Need(t, trial.Run(), "only root, outside a user namespace, can become another user")
	shm.beforeInit(t, 2, nil, func(rank string) {
		if rank == "1" {
			require.NoError(t, syscall.Setuid(nobody))
		}
		_, err := shm.join(t.Context())
		requireFault(t, err, c10d.ErrUnavailable, 1)
		require.ErrorContains(t, err, "run as one user")
	})
}

// limitDescriptors lets the process open only so many more, until restore is called.
func limitDescriptors(t testing.TB, spare int) (restore func()) {
	var before syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before))
	limit := before
	for limit.Cur = 0; ; limit.Cur++ {
		if _, err := unix.FcntlInt(uintptr(limit.Cur), unix.F_GETFD, 0); err != nil {
			if spare--; spare < 0 {
				break
			}
		}
	}
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	return func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before)) }
}

// The victim has one more descriptor in each attempt, so it runs out at every step in turn.
func TestAllRanksLearnThatOneIsOutOfDescriptors(t *testing.T) {
	const victim = 1
	onEach(t, func(t *testing.T, p platform) {
		p.beforeInit(t, 3, nil, func(rank string) {
			_, err := c10d.Config{Backend: p.backend}.Explain() // which loads the backend's library
			require.NoError(t, err)
			for spare := 0; ; spare++ {
				s, restore := dialJob(t), func() {}
				if rank == fmt.Sprint(victim) {
					restore = limitDescriptors(t, spare)
				}
				g, err := c10d.Init(t.Context(), c10d.Config{Backend: p.backend, Timeout: testTimeout, Store: s})
				if restore(); err == nil {
					require.Greater(t, spare, 1)
					require.NoError(t, g.Close())
					return
				}
				require.Regexp(t, "(?i)ulimit -n.*too many open files", err.Error())
				if rank != fmt.Sprint(victim) {
					requireFault(t, err, c10d.ErrAborted, victim)
				}
				require.ErrorIs(t, err, c10d.ErrUnavailable)
			}
		})
	}, killable)
}

func TestRankZeroRefusesToServeWithTooFewDescriptors(t *testing.T) {
	platform{launch: servedByRankZero}.beforeInit(t, 1, nil, func(string) {
		t.Setenv("WORLD_SIZE", "100")
		defer limitDescriptors(t, 50)()
		_, err := shm.join(t.Context())
		require.ErrorIs(t, err, c10d.ErrUnavailable)
		require.ErrorContains(t, err, "raise ulimit -n")
	})
}
