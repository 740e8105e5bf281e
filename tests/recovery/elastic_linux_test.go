package recovery

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

type elasticJob struct {
	*proctest.Process
	t *testing.T
}

// startElastic runs the counter, in a folder that the test's jobs share.
func startElastic(t *testing.T, dir, flags string, env ...string) elasticJob {
	cmd := exec.Command(launcher, append(strings.Fields("run "+flags), counter)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	return elasticJob{proctest.Start(t, cmd), t}
}

func touch(t *testing.T, dir, name string) {
	require.NoError(t, os.WriteFile(dir+"/"+name, nil, 0o600))
}

var processList = regexp.MustCompile(`the processes are \[(.*)\]`)

// awaitGeneration returns the process ids, by rank, of a generation of that size without the ones that are gone.
func (j elasticJob) awaitGeneration(size int, gone ...int) (pids []int) {
	j.t.Helper()
	require.Eventually(j.t, func() bool {
		lists := processList.FindAllStringSubmatch(j.Stdout.String(), -1)
		if pids = nil; len(lists) == 0 {
			return false
		}
		for word := range strings.FieldsSeq(lists[len(lists)-1][1]) {
			pid, _ := strconv.Atoi(word)
			pids = append(pids, pid)
		}
		return len(pids) == size && !slices.ContainsFunc(pids, func(pid int) bool { return slices.Contains(gone, pid) })
	}, proctest.Timeout, time.Millisecond, "%s\n%s", &j.Stdout, &j.Stderr)
	return pids
}

func (j elasticJob) signal(pid int, sig syscall.Signal) { require.NoError(j.t, syscall.Kill(pid, sig)) }

func (j elasticJob) succeeds(ranks int) (stderr string) {
	j.t.Helper()
	got := j.Result()
	require.Zero(j.t, got.Code, got.Stderr)
	assert.GreaterOrEqual(j.t, strings.Count(got.Stdout, "each step once: true"), ranks, got.Stdout)
	assert.NotContains(j.t, got.Stdout, "false")
	return got.Stderr
}

func TestTrainingThroughFiveKillsEndsAsAnUndisturbedRun(t *testing.T) {
	dir := t.TempDir()
	j := elasticJob{proctest.Start(t, exec.Command(elasticTrain, "-pause", "10ms", "-output", dir+"/killed")), t}
	var gone []int
	for _, rank := range []int{0, 3, 1, 0, 2} {
		gone = append(gone, j.awaitGeneration(4, gone...)[rank])
		epochs := strings.Count(j.Stdout.String(), "epoch")
		require.Eventually(t, func() bool { return strings.Count(j.Stdout.String(), "epoch") > epochs }, proctest.Timeout, 7*time.Millisecond)
		j.signal(gone[len(gone)-1], syscall.SIGKILL)
	}
	got := j.Result()
	require.Zero(t, got.Code, got.Stderr)
	assert.Contains(t, got.Stderr, "restart 5 of 10")
	assert.Regexp(t, `epoch 40/40: test accuracy 0\.9[5-9]`, got.Stdout)

	require.Zero(t, proctest.Run(t, exec.Command(elasticTrain, "-n", "1", "-pause", "0", "-output", dir+"/alone")).Code)
	weights := func(name string) []float64 {
		r, err := checkpoint.Open(dir + name)
		require.NoError(t, err)
		defer r.Close()
		values := make([]float64, 10*65)
		require.NoError(t, r.Read("weights", tensor.Of(values)))
		return values
	}
	assert.InDeltaSlice(t, weights("/alone"), weights("/killed"), 1e-7)
}

func TestTheLauncherReplacesOnlyTheLostRank(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 4 --min-ranks 1 --max-restarts 2")
	first := j.awaitGeneration(4)
	j.signal(first[0], syscall.SIGKILL)
	assert.Equal(t, first[1:], j.awaitGeneration(4, first[0])[1:])

	j.signal(first[2], syscall.SIGSTOP)
	j.awaitGeneration(4, first[2])
	require.ErrorIs(t, syscall.Kill(first[2], 0), syscall.ESRCH)

	j.signal(first[1], syscall.SIGTERM)
	j.awaitGeneration(3, first[1])
	j.signal(first[3], syscall.SIGKILL)
	j.awaitGeneration(2, first[3])

	touch(t, dir, "stop")
	stderr := j.succeeds(2)
	for _, line := range []string{
		`generation 1 has \d of 4 ranks, from step 0`,
		`rank 0 died of signal 9 \(killed\); restart 1 of 2`, `generation \d+ has [34] of 4 ranks, from step \d+; rank 0 was lost.*`,
		`.*; rank 0 has joined`, `.*; rank 2 was lost`, `rank 2 died of signal 9 \(killed\); restart 2 of 2`,
		`.* has 3 of 4 ranks, from step \d+; rank 1 has left`, `rank 3 died of signal 9 \(killed\); no restart is left`,
	} {
		assert.Regexp(t, "(?m)^c10d: "+line+"$", stderr)
	}
	assert.NotContains(t, stderr, "[rank")
}

func TestASuspendedNodeLosesNobody(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 2 --min-ranks 2")
	pids := j.awaitGeneration(2)
	j.signal(j.Pid, syscall.SIGTSTP)
	proctest.AwaitState(t, 'T', append(pids, j.Pid)...)
	time.Sleep(2 * time.Second) // twice the silence
	j.signal(j.Pid, syscall.SIGCONT)
	touch(t, dir, "stop")
	assert.NotContains(t, j.succeeds(2), "lost")
}

func TestTheProgramsErrorIsNotRetried(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 3 --min-ranks 1 --max-restarts 5")
	j.awaitGeneration(3)
	touch(t, dir, "fail")
	got := j.Result()
	assert.Equal(t, 3, got.Code)
	assert.Contains(t, got.Stderr, "c10d run: rank 1 failed with exit code 3; it last said: out of cheese\n")
	assert.NotContains(t, got.Stderr, "restart")
}

func TestAJobWithTooFewRanksFails(t *testing.T) {
	flags := "-n 2 --nnodes 1:2 --min-ranks 2 --node-rank 0 --master-addr 127.0.0.1 --master-port " + proctest.FreePort(t)
	j := startElastic(t, t.TempDir(), flags, "C10D_TIMEOUT=3")
	j.signal(j.awaitGeneration(2)[0], syscall.SIGKILL)
	got := j.Result()
	assert.Equal(t, 1, got.Code)
	assert.Contains(t, got.Stderr, "c10d: waiting for ranks: the job has 1 and needs 2\n")
	assert.Contains(t, got.Stderr, "c10d run: the job has failed: after 3s the job has 1 of the 2 members that it needs\n")
}

func TestAJobThatNobodyCanJoinEndsAtOnce(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		j := startElastic(t, t.TempDir(), "-n 2 --min-ranks 2")
		j.signal(j.awaitGeneration(2)[0], sig)
		got := j.Result()
		assert.Equal(t, 1, got.Code)
		assert.Contains(t, got.Stderr, "c10d run: the job has failed: it has 1 of the 2 members that it needs, and no other can join")
	}
}

func TestAJobThatHasRejectedItsLastRestartNamesTheProgramsError(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 2 --min-ranks 2 --max-restarts 1")
	victim := j.awaitGeneration(2)[1]
	j.signal(victim, syscall.SIGSTOP)
	proctest.AwaitState(t, 'T', victim)
	touch(t, dir, "fail")
	j.signal(victim, syscall.SIGKILL)
	got := j.Result()
	assert.Equal(t, 1, got.Code)
	assert.Regexp(t, "c10d run: the job has failed: .* no other can join; the last error was: out of cheese", got.Stderr)
}

func TestAnEvictedRankThatRunsIsNotKilled(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 2 --min-ranks 1")
	pids := j.awaitGeneration(2)
	touch(t, dir, "busy")
	require.Eventually(t, func() bool { return strings.Contains(j.Stdout.String(), "busy") }, proctest.Timeout, time.Millisecond)
	j.signal(pids[1], syscall.SIGSTOP)
	j.awaitGeneration(1, pids[1])
	j.signal(pids[1], syscall.SIGCONT)
	time.Sleep(2 * timeouts.Rejoin)
	require.NoError(t, os.Remove(dir+"/busy"))
	assert.Equal(t, pids, j.awaitGeneration(2))
	touch(t, dir, "stop")
	assert.NotContains(t, j.succeeds(2), "killed")
}

func TestANodeThatHasLostTheStoreReplacesNoRank(t *testing.T) {
	dir, flags := t.TempDir(), "--nnodes 1:2 --max-restarts 9 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:"+proctest.FreePort(t)
	first := startElastic(t, dir, flags)
	first.awaitGeneration(1)
	second := startElastic(t, dir, flags)
	second.awaitGeneration(2)
	first.signal(first.Pid, syscall.SIGKILL)
	got := second.Result()
	assert.NotZero(t, got.Code)
	assert.Contains(t, got.Stderr, "c10d: lost the store on node 0")
	assert.NotContains(t, got.Stderr, "restart 1")
}

func TestSIGTERMToTheLauncherEndsEveryRankBetweenSteps(t *testing.T) {
	j := startElastic(t, t.TempDir(), "-n 3 --min-ranks 2 --max-restarts 5")
	j.awaitGeneration(3)
	j.signal(j.Pid, syscall.SIGTERM)
	got := j.Result()
	assert.Equal(t, 128+int(syscall.SIGTERM), got.Code)
	assert.NotRegexp(t, `\[rank|restart|killed`, got.Stderr)
}

func TestNodesComeAndGo(t *testing.T) {
	dir, flags := t.TempDir(), "-n 2 --nnodes 1:3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:"+proctest.FreePort(t)
	first := startElastic(t, dir, flags)
	own := first.awaitGeneration(2)
	second := startElastic(t, dir, flags)
	second.awaitGeneration(4)
	third := startElastic(t, dir, flags)
	third.awaitGeneration(6)

	second.signal(second.Pid, syscall.SIGKILL)
	third.awaitGeneration(4)
	fourth := startElastic(t, dir, flags)
	fourth.awaitGeneration(6)
	third.signal(third.Pid, syscall.SIGTERM)
	fourth.awaitGeneration(4)

	// Node 0 goes on serving the store without ranks of its own.
	first.signal(own[0], syscall.SIGKILL)
	first.signal(own[1], syscall.SIGTERM)
	last := fourth.awaitGeneration(2, own...)
	assert.Contains(t, startElastic(t, dir, strings.Replace(flags, "1:3", "2:3", 1)).Result().Stderr, "--nnodes is 2:3 here and 1:3 on node 0")
	fifth := startElastic(t, dir, flags)
	assert.Equal(t, last, fifth.awaitGeneration(4)[:2])
	touch(t, dir, "stop")
	fourth.succeeds(2)
	fifth.succeeds(2)
	assert.Regexp(t, `process \d+ on \S+ was lost`, first.succeeds(0))
}

func TestAProgramThatIsNotElasticIsToldSo(t *testing.T) {
	got := proctest.Run(t, exec.Command(launcher, "run", "-n", "2", "--min-ranks", "1", train))
	assert.Equal(t, 1, got.Code)
	assert.Contains(t, got.Stderr, "call elastic.Run or launch.Elastic")
}

func TestAnElasticProgramRunsAtAFixedSize(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 2 --max-restarts 1")
	pids := j.awaitGeneration(2)
	j.signal(pids[0], syscall.SIGKILL)
	j.awaitGeneration(2, pids...)
	touch(t, dir, "stop")
	j.succeeds(2)
}

func TestTheLauncherReportsWorkThatIsNotDone(t *testing.T) {
	dir := t.TempDir()
	j := startElastic(t, dir, "-n 2 --min-ranks 1")
	for _, pid := range j.awaitGeneration(2) {
		j.signal(pid, syscall.SIGTERM)
	}
	got := j.Result()
	assert.Equal(t, 1, got.Code)
	assert.Contains(t, got.Stderr, "c10d run: all ranks have gone before the job had finished\n")

	touch(t, dir, "stop")
	touch(t, dir, "fail afterwards")
	got = startElastic(t, dir, "-n 2 --min-ranks 2 --max-restarts 1").Result()
	assert.Equal(t, 3, got.Code)
	assert.Contains(t, got.Stderr, "it last said: cannot publish\n")
}

func TestTheStateOutlastsAPauseOfAllMembersButNotTheirDeath(t *testing.T) {
	flags := "-n 2 --nnodes 1:2 --min-ranks 1 --max-restarts 9 --node-rank 0 --master-addr 127.0.0.1 --master-port " + proctest.FreePort(t)
	j := startElastic(t, t.TempDir(), flags)
	first := j.awaitGeneration(2)
	// The replacement finds the only one with the state frozen, and evicts it.
	j.signal(first[1], syscall.SIGSTOP)
	j.signal(first[0], syscall.SIGKILL)
	time.Sleep(3 * timeouts.Rejoin)
	j.signal(first[1], syscall.SIGCONT)
	second := j.awaitGeneration(2, first[0])
	require.Contains(t, second, first[1])

	j.signal(second[0], syscall.SIGSTOP)
	j.signal(second[1], syscall.SIGKILL)
	j.signal(second[0], syscall.SIGKILL)
	assert.Contains(t, j.Result().Stderr, "has gone, and the state with them")
}
