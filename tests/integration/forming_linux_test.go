package integration_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// beforeInit is a job of processes that call Init themselves.
func beforeInit(t *testing.T, launch func(*testing.T, int, []string) []*exec.Cmd, n int, victims []int, fn func(rank string)) {
	if !isRank() {
		superviseJob(t, launch(t, n, rankArgv(t)), n, victims)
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

// dieOnceArrived watches the first meeting of the world until n ranks wait in it.
func dieOnceArrived(ctx context.Context, n int64) {
	client, err := store.Dial(ctx, jobAddress())
	world := sha256.Sum256([]byte("world"))
	for arrived := int64(0); err == nil && arrived < n; {
		arrived, err = client.Add(ctx, fmt.Sprintf("goc10d/run=none/restart=0/group/%x/0/arrived", world[:16]), 0)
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
			beforeInit(t, c.launch, 3, []int{c.victim}, func(rank string) {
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

func TestInitNamesARankKilledBetweenMeetingAndLinking(t *testing.T) {
	beforeInit(t, onThisHost, 3, []int{1}, func(string) {
		link := func(ctx context.Context, m c10d.Membership) (c10d.Backend, error) {
			if m.Rank == 1 {
				die()
			}
			return nil, m.Store.Wait(ctx, "address of rank 1")
		}
		_, err := c10d.Init(t.Context(), c10d.Config{NewBackend: link, Timeout: testTimeout})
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
		beforeInit(t, p.launch, 3, []int{1}, func(rank string) {
			s := &fatalStore{Store: dialJob(t)}
			g, err := c10d.Init(t.Context(), c10d.Config{Backend: p.backend, Timeout: testTimeout, Store: s})
			require.NoError(t, err)
			s.armed = rank == "1"
			_, err = g.Split(t.Context(), 0, -g.Rank())
			requireFault(t, err, c10d.ErrPeerLost, 1)
			require.NoError(t, g.Close())
		})
	}, killable)
}

// fatalStore kills its process at the first Set once armed, which is in the middle of forming a group.
type fatalStore struct {
	store.Store
	armed bool
}

func (s *fatalStore) Set(ctx context.Context, key string, value []byte) error {
	if s.armed {
		die()
	}
	return s.Store.Set(ctx, key, value)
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
	if err := trial.Run(); err != nil {
		t.Skip("only root, outside a user namespace, can become another user:", err)
	}
	beforeInit(t, onThisHost, 2, nil, func(rank string) {
		if rank == "1" {
			require.NoError(t, syscall.Setuid(nobody))
		}
		_, err := shm.join(t.Context())
		if rank == "1" {
			require.ErrorIs(t, err, c10d.ErrPeerLost)
			return
		}
		requireFault(t, err, c10d.ErrUnavailable, 1)
		require.ErrorContains(t, err, "run as one user")
	})
}
