package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func faultyJob(dir, fault string) *exec.Cmd {
	return withEnv(command("run -n 3", faulty, fault), "C10D_TRACE_DIR="+dir)
}

func runFaulty(t *testing.T, dir, fault string) {
	t.Helper()
	job := proctest.Run(t, faultyJob(dir, fault))
	require.NotZero(t, job.Code, job.Stderr)
}

func TestTraceNamesTheRankAtFault(t *testing.T) {
	for fault, want := range map[string][]string{
		"mismatch": {
			`diverged at call 7, after call 6, Broadcast\(2 x float32, root 0\)`,
			`ranks 0, 1: AllReduce\(4 x float32, Sum\)\n +rank 2: AllReduce\(5 x float32, Sum\)`,
		},
		"skip":   {`diverged at call 7`, `rank 2 skipped AllReduce\(4 x float32, Sum\)`},
		"late":   {`call 7, AllReduce\(4 x float32, Sum\), failed`, `rank 2 was late`, `first error.*deadline exceeded`},
		"absent": {`failed on ranks 0, 1`, `rank 2 closed the group without making it; its last was call 6`},
		"stuck":  {`failed on ranks 0, 1`, `rank 2 had not made it .* later; its last was call 6`},
		"kill":   {`rank 2 left no record`, `first error.*peer lost: rank 2`},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "not yet made")
			runFaulty(t, dir, fault)

			got := proctest.Run(t, command("trace", dir))
			require.Zero(t, got.Code, got.Stderr)
			assert.Empty(t, got.Stderr)
			for _, pattern := range want {
				assert.Regexp(t, pattern, got.Stdout)
			}
			assert.LessOrEqual(t, len(lines(got.Stdout)), 9, got.Stdout)
			assert.FileExists(t, filepath.Join(dir, "timeline.json"))
		})
	}
}

func TestTraceOfAHangingJobOnRequest(t *testing.T) {
	dir := t.TempDir()
	job := proctest.Start(t, faultyJob(dir, "hang"))
	job.AwaitPIDs(3)

	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		require.NoError(c, job.Signal(syscall.SIGUSR1))
		got, _ := command("trace", dir).CombinedOutput()
		assert.Contains(c, string(got), "call 7, AllReduce(4 x float32, Sum), was still waiting on ranks 0, 1")
		assert.Contains(c, string(got), "rank 2 did not finish Recv(1 x float32, peer 0, tag 7)")
	}, proctest.Timeout, 50*time.Millisecond)

	require.NoError(t, job.Signal(syscall.SIGTERM))
	assert.Equal(t, 143, job.Result().Code, "SIGUSR1 must not end the job")
}

func TestTraceKeepsAttemptsApart(t *testing.T) {
	dir := t.TempDir()
	runFaulty(t, dir, "mismatch")
	runFaulty(t, dir, "kill")

	last := proctest.Run(t, command("trace", dir))
	assert.Contains(t, last.Stdout, "attempt 2 of 2")
	assert.Contains(t, last.Stdout, "rank 2 left no record")

	elsewhere := filepath.Join(t.TempDir(), "first.json")
	first := proctest.Run(t, command("trace --attempt 1 -o", elsewhere, dir))
	assert.Contains(t, first.Stdout, "diverged at call 7")
	assert.Empty(t, first.Stderr)
	assert.FileExists(t, elsewhere)

	beyond := proctest.Run(t, command("trace --attempt 3", dir))
	assert.Equal(t, 1, beyond.Code)
	assert.Contains(t, beyond.Stderr, "has attempts 1 to 2")
}

func TestAJobThatSucceedsLeavesNoRecord(t *testing.T) {
	dir := t.TempDir()
	require.Zero(t, proctest.Run(t, faultyJob(dir, "none")).Code)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "notes.txt"), []byte("hello"), 0o600))

	got := proctest.Run(t, command("trace", dir))
	assert.Equal(t, 1, got.Code)
	assert.True(t, strings.HasPrefix(got.Stderr, `c10d trace: skipped "notes.txt": it is not a flight record`), got.Stderr)
	assert.Contains(t, got.Stderr, "holds no flight record")
}
