package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

const (
	tick = 10 * time.Millisecond
	// sentTask matches the metrics of a server that has given a worker a task.
	sentTask = `c10d_calls_total\{.*kind="Send".*\} [1-9]`
)

// The timeout also limits Init, so it cannot be short. This test comes first, so that it sleeps while the others run.
func TestIdleForLongerThanTheGroupsTimeout(t *testing.T) {
	const timeout = 10 * time.Second
	t.Parallel()
	f := startFarm(t, 2, "1m", "C10D_TIMEOUT="+timeout.String())
	time.Sleep(timeout + time.Second)
	f.await("/healthz", http.StatusOK, "ok")
	f.expectFactors(1001)
	f.stopCleanly()
}

func TestCancelledRequestsDoNotDisturbTheOthers(t *testing.T) {
	const requests, clients = 5000, 8
	t.Parallel()
	f := startFarm(t, 4, "1m")

	var wg sync.WaitGroup
	for client := range clients {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for i := client; i < requests && !t.Failed(); i += clients {
				// No two requests have the same number, so another request's answer is a wrong one.
				n := random.Int64N(1_000_000)*requests + int64(i) + 2
				if i%3 == 0 {
					f.abandon(n, time.Duration(random.Int64N(int64(time.Millisecond))))
				} else {
					f.expectFactors(n)
				}
				// A worker that pauses is still busy when its request ends, so the receive must be withdrawn.
				if worker := f.ranks[1+random.IntN(3)]; i%20 == 0 && assert.NoError(t, worker.Signal(syscall.SIGSTOP)) {
					wg.Go(func() {
						time.Sleep(50 * time.Millisecond)
						assert.NoError(t, worker.Signal(syscall.SIGCONT))
					})
				}
			}
		})
	}
	wg.Wait()

	f.await("/healthz", http.StatusOK, "ok")
	t.Log("withdrawn receives:", f.await("/metrics", http.StatusOK, `farm_abandoned_tasks_total (\d+)`)[1])
	f.stopCleanly()
}

// abandon cancels a request after the delay. If the answer comes first, it checks that and tries again sooner.
func (f *farm) abandon(n int64, delay time.Duration) {
	for ; !f.t.Failed(); delay /= 4 {
		status, body, err := f.get(cancelAfterSending(f.t, delay), factorsOf(n))
		if err != nil {
			assert.ErrorIs(f.t, err, context.Canceled)
			return
		}
		assertFactors(f.t, n, status, body)
	}
}

// cancelAfterSending returns the context of a request that is cancelled so long after it has left.
func cancelAfterSending(t *testing.T, delay time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { time.AfterFunc(delay, cancel) },
	})
}

func TestAClientLeavesWhileItsWorkerIsBusy(t *testing.T) {
	t.Parallel()
	f := startFarm(t, 2, "1m")
	f.freeze(1)
	ctx, leave := context.WithCancel(t.Context())
	var request sync.WaitGroup
	request.Go(func() {
		_, _, err := f.get(ctx, factorsOf(6))
		assert.ErrorIs(t, err, context.Canceled)
	})
	f.await("/metrics", http.StatusOK, sentTask)
	leave()
	request.Wait()
	f.await("/metrics", http.StatusOK, "farm_abandoned_tasks_total 1")

	f.signal(1, syscall.SIGCONT)
	f.expectFactors(35)
	f.stopCleanly()
}

func TestALateAnswerIsDiscarded(t *testing.T) {
	t.Parallel()
	f := startFarm(t, 2, "200ms")
	f.freeze(1)
	f.await(factorsOf(6), http.StatusServiceUnavailable, "RecvValue .* deadline exceeded")
	f.await("/healthz", http.StatusOK, "ok")

	f.signal(1, syscall.SIGCONT)
	assert.JSONEq(t, "[5,7]", f.await(factorsOf(35), http.StatusOK, ".+")[0])
	f.stopCleanly()
}

func TestASignalLetsARequestFinish(t *testing.T) {
	t.Parallel()
	f := startFarm(t, 2, "1m")
	f.freeze(1)
	var request sync.WaitGroup
	request.Go(func() { f.expectFactors(1001) })
	f.await("/metrics", http.StatusOK, sentTask)

	f.signal(0, syscall.SIGTERM)
	f.signal(1, syscall.SIGTERM)
	require.Eventually(t, func() bool {
		_, _, err := f.get(t.Context(), "/healthz")
		return err != nil
	}, proctest.Timeout, tick, "the server still takes requests")
	f.signal(1, syscall.SIGCONT)
	request.Wait()
	f.expectCleanExits()
}

func TestAWorkersDeathFailsTheHealthCheck(t *testing.T) {
	t.Parallel()
	f := startFarm(t, 3, "1m")
	f.await("/healthz", http.StatusOK, "ok")
	f.await("/metrics", http.StatusOK, `c10d_group_up\{.*\} 1`)

	f.signal(2, syscall.SIGKILL)
	f.await("/healthz", http.StatusServiceUnavailable, "rank 2")
	f.await("/metrics", http.StatusOK, `c10d_group_up\{.*\} 0`)
	for range len(f.ranks) { // more requests than workers
		f.await(factorsOf(6), http.StatusServiceUnavailable, "rank 2")
	}

	f.signal(0, syscall.SIGTERM)
	assert.Equal(t, 1, f.ranks[0].Result().Code)
}

func TestAWorkersDeathEndsItsRequest(t *testing.T) {
	t.Parallel()
	f := startFarm(t, 2, "1m")
	f.freeze(1)
	var request sync.WaitGroup
	request.Go(func() {
		status, body, err := f.get(t.Context(), factorsOf(6))
		assert.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Contains(t, body, "rank 1")
		assert.NotContains(t, body, "deadline")
	})
	f.await("/metrics", http.StatusOK, sentTask)
	f.signal(1, syscall.SIGKILL)
	request.Wait()
}

func TestUnderItsOwnLauncher(t *testing.T) {
	t.Parallel()
	f := connect(t, proctest.Start(t, exec.Command(program, "-listen", "127.0.0.1:0", "-timeout", "1m")))
	f.expectFactors(maxNumber)
	for _, bad := range []string{"1", "-6", "six", "6.0", strconv.Itoa(maxNumber + 1), "99999999999999999999"} {
		f.await("/factors/"+bad, http.StatusBadRequest, "want a whole number from 2 to")
	}
	f.client.CloseIdleConnections()
	f.signal(0, syscall.SIGTERM)
	got := f.ranks[0].Result()
	assert.Equal(t, 128+int(syscall.SIGTERM), got.Code)
	assert.NotContains(t, got.Stderr, "c10d:")
}

func TestRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{"-n=1": "at least 2 ranks", "-timeout=0": "must be positive", "-listen=127.0.0.1": "missing port"} {
		got := proctest.Run(t, exec.Command(program, "-listen", "127.0.0.1:0", flag))
		assert.Equal(t, 1, got.Code)
		assert.Contains(t, got.Stderr, want)
	}
}

// A farm is a running service, and a client of it.
type farm struct {
	t      *testing.T
	ranks  []*proctest.Process
	url    string
	client *http.Client
}

// startFarm starts each rank by itself, as Kubernetes does, so that no launcher ends the job when one dies.
func startFarm(t *testing.T, size int, requestTimeout string, env ...string) *farm {
	port := proctest.FreePort(t)
	ranks := make([]*proctest.Process, size)
	for rank := range ranks {
		cmd := exec.Command(program, "-listen", "127.0.0.1:0", "-timeout", requestTimeout)
		cmd.Env = append(os.Environ(), "MASTER_ADDR=127.0.0.1", "MASTER_PORT="+port, fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", size))
		cmd.Env = append(cmd.Env, env...)
		ranks[rank] = proctest.Start(t, cmd)
	}
	return connect(t, ranks...)
}

func connect(t *testing.T, ranks ...*proctest.Process) *farm {
	f := &farm{t: t, ranks: ranks, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}, Timeout: proctest.Timeout}}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, err := fmt.Sscanf(ranks[0].Stdout.String(), "serving on %s with", &f.url)
		assert.NoError(t, err, ranks[0].Stderr.String())
	}, proctest.Timeout, tick)
	return f
}

func (f *farm) get(ctx context.Context, path string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url+path, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := f.client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// await repeats a request until its response has the status and matches the pattern, and returns the submatches.
func (f *farm) await(path string, want int, pattern string) (match []string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		status, body, err := f.get(f.t.Context(), path)
		require.NoError(t, err)
		require.Equal(t, want, status, body)
		match = regexp.MustCompile(pattern).FindStringSubmatch(body)
		require.NotNil(t, match, "%s lacks %s", body, pattern)
	}, proctest.Timeout, tick)
	return match
}

func factorsOf(n int64) string { return fmt.Sprint("/factors/", n) }

func (f *farm) expectFactors(n int64) {
	status, body, err := f.get(f.t.Context(), factorsOf(n))
	if assert.NoError(f.t, err) {
		assertFactors(f.t, n, status, body)
	}
}

func assertFactors(t *testing.T, n int64, status int, body string) {
	var factors []int64
	assert.Equal(t, http.StatusOK, status, body)
	assert.NoError(t, json.Unmarshal([]byte(body), &factors))
	product := int64(1)
	for _, factor := range factors {
		assert.True(t, big.NewInt(factor).ProbablyPrime(0), "%d is no prime", factor) // exact for 64 bits
		product *= factor
	}
	assert.Equal(t, n, product, body)
}

func (f *farm) signal(rank int, signal syscall.Signal) {
	require.NoError(f.t, f.ranks[rank].Signal(signal))
}

func (f *farm) freeze(rank int) {
	f.signal(rank, syscall.SIGSTOP)
	proctest.AwaitState(f.t, 'T', f.ranks[rank].Pid)
}

func (f *farm) stopCleanly() {
	f.client.CloseIdleConnections() // Shutdown would wait for those that have had no request yet
	f.signal(0, syscall.SIGTERM)
	f.expectCleanExits()
}

// expectCleanExits also shows that no message was left over, which Close would report.
func (f *farm) expectCleanExits() {
	for rank, process := range f.ranks {
		got := process.Result()
		assert.Zero(f.t, got.Code, "rank %d", rank)
		assert.Empty(f.t, got.Stderr, "rank %d", rank)
	}
}

var program string

func TestMain(m *testing.M) { proctest.Main(m, map[string]*string{".": &program}) }
