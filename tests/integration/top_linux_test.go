//go:build !goc10d_posix

package integration_test

import (
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/inspect"
)

// Rank 0 does what c10d top does, while the others wait for it. On several hosts, most have no socket on its host.
func TestTopSeesTheRanksOfAllHosts(t *testing.T) {
	const size = 4
	runsEverywhere(t)
	onAll(t, size, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, g.Barrier(t.Context()))
		if g.Rank() == 0 {
			var jobs []inspect.Job
			require.Eventually(t, func() bool {
				jobs, _ = inspect.Find(t.Context(), strconv.Itoa(os.Getpid()))
				return len(jobs) == 1
			}, testTimeout, time.Millisecond)

			watcher := inspect.Watch(jobs[0], 10*time.Millisecond)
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

			client := jobs[0].Connect()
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
