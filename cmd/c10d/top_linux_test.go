//go:build !goc10d_posix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/facade/inspect"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// Other jobs run beside these tests, so each names its own.

// awaitTop asks c10d top about the job of a process until a report is accepted.
func awaitTop(t *testing.T, pid int, accept func(inspect.Report) bool) (report inspect.Report) {
	t.Helper()
	var last proctest.Result
	for deadline := time.Now().Add(proctest.Timeout); time.Now().Before(deadline); {
		report, last = inspect.Report{}, proctest.Run(t, command("top --json --interval 100ms", strconv.Itoa(pid)))
		if last.Code == 0 {
			if require.NoError(t, json.Unmarshal([]byte(last.Stdout), &report)); accept(report) {
				return report
			}
		}
	}
	require.FailNow(t, "c10d top never showed what was expected", "%+v", last)
	return report
}

func allWork(r inspect.Report) bool {
	return !slices.ContainsFunc(r.Ranks, func(row inspect.Row) bool { return row.Rates == nil || row.Calls == 0 })
}

func startWatched(t *testing.T, ranks int, flags, mode string) *proctest.Process {
	job := proctest.Start(t, command(fmt.Sprint("run -n ", ranks, " ", flags), watched, mode))
	job.AwaitPIDs(ranks)
	return job
}

func TestTopShowsAWorkingJobAndAStoppedRank(t *testing.T) {
	t.Parallel()
	job := startWatched(t, 3, "", "")
	report := awaitTop(t, job.Pid, allWork)
	host, err := os.Hostname()
	require.NoError(t, err)
	var pids []int
	for rank, row := range report.Ranks {
		assert.Equal(t, rank, row.Rank)
		assert.Equal(t, host, row.Host)
		assert.InEpsilon(t, 1024*row.Calls, row.Bytes, 1e-9)
		pids = append(pids, row.PID)
	}
	require.ElementsMatch(t, job.AwaitPIDs(3), pids)

	require.NoError(t, syscall.Kill(pids[0], syscall.SIGSTOP))
	report = awaitTop(t, pids[0], func(r inspect.Report) bool {
		return r.Hang != nil && len(r.Hang.Waiting) == 2 && r.Ranks[0].State == inspect.Stopped
	})
	assert.Equal(t, []int{0}, report.Hang.For)
	dump := proctest.Run(t, command("top --dump", t.TempDir(), report.Job))
	assert.Zero(t, dump.Code)
	assert.Equal(t, "c10d top: no record of rank 0 (stopped)\n", dump.Stderr)

	require.NoError(t, syscall.Kill(pids[0], syscall.SIGCONT))
	awaitTop(t, job.Pid, allWork)
}

func TestTopFollowsAChainOfWaitsAndFetchesTheRecords(t *testing.T) {
	t.Parallel()
	job := startWatched(t, 3, "", "absent")
	report := awaitTop(t, job.Pid, func(r inspect.Report) bool { return r.Hang != nil && len(r.Hang.Waiting) == 2 })

	const want = `^program, size 3, job \S+
held up for \w+: ranks 0, 1, waiting for rank 2

 +RANK +HOST +CALLS/S +BYTES/S +WAITING +WAITS FOR +CALL
 +0 +\S+ +0 +0 B +\d+% +1 +\w+ Recv\(1 x int32, peer 1, tag 7\)
 +1 +\S+ +0 +0 B +\d+% +2 +\w+ Barrier in "world/pair"
\* +2 +\S+ +0 +0 B +0% +- +\(in own code\)
$`
	assert.EventuallyWithT(t, func(c *assert.CollectT) { // a starved rank shows as silent
		table, err := command("top --interval 100ms", report.Job).CombinedOutput()
		require.NoError(c, err)
		assert.Regexp(c, want, string(table))
	}, proctest.Timeout, tick)

	dir := t.TempDir()
	assert.Contains(t, proctest.Run(t, command("top --dump", dir, report.Job)).Stdout, "wrote 5 flight records")
	assert.Contains(t, proctest.Run(t, command("trace", dir)).Stdout, "call 1, Barrier, was still waiting")
}

// No launcher ends these ranks, and the one that lives makes no call that would fail.
func TestTopShowsADeadRank(t *testing.T) {
	t.Parallel()
	var ranks []*proctest.Process
	for rank, port := 0, proctest.FreePort(t); rank < 2; rank++ {
		ranks = append(ranks, proctest.Start(t, withEnv(exec.Command(watched, "absent"),
			"MASTER_ADDR=127.0.0.1", "MASTER_PORT="+port, "WORLD_SIZE=2", fmt.Sprint("RANK=", rank))))
	}
	ranks[0].AwaitPIDs(1)
	ranks[1].AwaitPIDs(1)
	require.NoError(t, ranks[0].Kill())
	ranks[0].Result()
	report := awaitTop(t, ranks[1].Pid, func(r inspect.Report) bool { return r.Ranks[1].Rates != nil })
	assert.Equal(t, inspect.Gone, report.Ranks[0].State)
}

func TestTopListsSeveralJobs(t *testing.T) {
	t.Parallel()
	both := proctest.Start(t, exec.Command("sh", "-c", `"$0" run -n 1 "$1" & a=$!; "$0" run -n 2 "$1" & trap 'kill $a $!' TERM; wait; wait`, program, watched))
	t.Cleanup(func() {
		assert.NoError(t, both.Signal(syscall.SIGTERM))
		both.Result()
	})
	both.AwaitPIDs(3)
	listed := lines(proctest.Run(t, command("top", strconv.Itoa(both.Pid))).Stderr)
	assert.Contains(t, listed[0], "found 2 jobs of yours")
	require.Len(t, listed, 4)
	for _, line := range listed[2:] {
		fields := strings.Fields(line)
		pid, err := strconv.Atoi(fields[0])
		require.NoError(t, err)
		report := awaitTop(t, pid, allWork)
		assert.Equal(t, []string{strconv.Itoa(report.Size), report.Job, watched}, fields[1:])
	}
}

// watchLive runs c10d top in a terminal of 80 by 24. It returns a function that waits for text beyond the last that it found.
func watchLive(t *testing.T, pid int) (top *proctest.Process, keyboard *os.File, await func(string)) {
	keyboard, terminal := openTerminal(t)
	require.NoError(t, unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	cmd := withEnv(command("top --interval 100ms", strconv.Itoa(pid)), "TERM=xterm")
	cmd.Stdin, cmd.Stdout = terminal, terminal
	var shown proctest.Output
	go io.Copy(&shown, keyboard) //nolint:errcheck // it ends with the terminal
	seen := 0
	return proctest.Start(t, cmd), keyboard, func(text string) {
		t.Helper()
		require.Eventually(t, func() bool { return strings.Contains(shown.String()[seen:], text) }, proctest.Timeout, tick, text)
		seen += strings.Index(shown.String()[seen:], text) + len(text)
	}
}

func TestTopInATerminalFollowsAJob(t *testing.T) {
	for name, c := range map[string]struct{ flags, mode, next string }{
		"to its end":         {"", "", "the job has ended"},
		"through a restart":  {"--max-restarts 1", "", "size 2, job "},
		"to its next member": {"--min-ranks 1", "elastic", "size 1, generation "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := startWatched(t, 2, c.flags, c.mode)
			first := awaitTop(t, job.Pid, allWork)
			top, keyboard, await := watchLive(t, job.Pid)
			await(first.Job)
			require.NoError(t, syscall.Kill(first.Ranks[1].PID, syscall.SIGKILL))
			if c.flags == "" {
				await(leaveScreen)
				await(c.next)
			} else {
				second := awaitTop(t, job.Pid, func(r inspect.Report) bool { return r.Job != first.Job })
				await(c.next)
				await(second.Job)
				_, err := keyboard.WriteString("q")
				require.NoError(t, err)
				await(leaveScreen)
			}
			assert.Zero(t, top.Result().Code)
		})
	}
}

func TestTopRefusesBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"no-such-job":                 `found no job of yours with the process or ID "no-such-job"`,
		"--interval 1ms no-such-job":  "--interval is 1ms, and the least is 100ms",
		"--dump= no-such-job":         "--dump needs the name of a folder",
		"--json --dump x no-such-job": "none of the others can be",
	} {
		got := proctest.Run(t, command("top "+args))
		assert.Equal(t, 1, got.Code, args)
		assert.Contains(t, got.Stderr, want)
	}
}

func TestTopFitsTheScreenAndKeepsTheRanksThatMatter(t *testing.T) {
	report := inspect.Report{Job: "id", Program: "\x1b[2J", Size: 64, Stragglers: []int{63}}
	for rank := range report.Size {
		report.Ranks = append(report.Ranks, inspect.Row{Rank: rank, Host: "h", State: inspect.OwnCode, Rates: &inspect.Rates{Calls: 1500, Bytes: 3 << 20, Waiting: 0.5}})
	}
	report.Ranks[40] = inspect.Row{Rank: 40, State: inspect.Unreachable, Error: "a\nb"}
	assert.Equal(t, []string{
		`"\x1b[2J", size 64, job id`,
		`unreachable: rank 40`,
		``,
		`   RANK  HOST  CALLS/S  BYTES/S  WAITING  WAITS FOR  CALL`,
		`      0  h        1.5k  3.0 MiB      50%  -          (in own code)`,
		`     40  -           -        -        -  -          (unreachable) "a\nb"`,
		`*    63  h        1.5k  3.0 MiB      50%  -          (in own code)`,
		`and 61 more, waiting 50% to 50%; --once prints all`,
	}, topLines(report, screen{80, 8}))
	assert.Equal(t, []string{"rank 2:", "busy all", "the time"}, wrap("rank 2: busy all the time", 11))
	assert.Len(t, screen{1, 1}.clip(topLines(report, screen{1, 1})), 1)
}
