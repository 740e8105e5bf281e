//go:build !goc10d_posix

package integration_test

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/inspect"
)

func ownJob(t testing.TB) inspect.Job {
	jobs, err := inspect.Find(t.Context(), strconv.Itoa(os.Getpid()))
	require.NoError(t, err)
	require.Len(t, jobs, 1)
	return jobs[0]
}

// Rank 0 does what c10d top does, while the others wait for it. On several hosts, most have no socket on its host.
func TestTopSeesTheRanksOfAllHosts(t *testing.T) {
	const size = 4
	runsEverywhere(t)
	onAll(t, size, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, g.Barrier(t.Context()))
		if g.Rank() == 0 {
			job := ownJob(t)
			watcher := inspect.Watch(job, 10*time.Millisecond)
			t.Cleanup(watcher.Close) // which is after Close, so that must not wait for it
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				report, err := watcher.Next(t.Context())
				require.NoError(c, err)
				assert.Equal(c, inspect.OwnCode, report.Ranks[0].State)
				assert.True(c, slices.ContainsFunc(report.Ranks, func(row inspect.Row) bool { return slices.Contains(row.WaitsFor, 0) }))
				for _, row := range report.Ranks[1:] {
					require.Equal(c, inspect.InCall, row.State, row)
					assert.Equal(c, "Barrier", row.Call.Call)
				}
			}, testTimeout, time.Millisecond)

			client := job.Connect()
			defer client.Close()
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				records, absent := client.Records(t.Context())
				assert.Empty(c, absent)
				assert.Len(c, records, size)
			}, testTimeout, time.Millisecond)
		}
		require.NoError(t, g.Barrier(t.Context()))
	}, processes)
}

func TestTopOutlastsARankThatStopsAndThenDies(t *testing.T) {
	const victim = 3
	onEach(t, func(t *testing.T, p platform) {
		p.runLosing(t, 4, []int{victim}, func(t testing.TB, g *c10d.Group) {
			pids, err := c10d.AllGatherValues(t.Context(), g, os.Getpid())
			require.NoError(t, err)
			if g.Rank() == 0 {
				watcher := inspect.Watch(ownJob(t), 10*time.Millisecond)
				defer watcher.Close()
				await := func(want inspect.State) {
					require.Eventually(t, func() bool {
						report, err := watcher.Next(t.Context())
						return err == nil && report.Ranks[victim].State == want && report.Ranks[victim].Host != ""
					}, testTimeout, time.Millisecond, want)
				}
				await(inspect.InCall)
				require.NoError(t, syscall.Kill(pids[victim], syscall.SIGSTOP))
				await(map[string]inspect.State{"shm": inspect.Stopped, "auto-pairs": inspect.Silent}[p.name])
				require.NoError(t, syscall.Kill(pids[victim], syscall.SIGKILL))
				await(inspect.Gone)
			}
			require.Error(t, errors.Join(g.Barrier(t.Context()), g.Barrier(t.Context()))) // the victim came to the first
		})
	}, func(p platform) bool { return p.name == "shm" || p.name == "auto-pairs" })
}
