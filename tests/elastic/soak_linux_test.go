package elastic

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/netns"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

var (
	soakJobs = flag.Uint64("soak.jobs", 300, "the number of jobs in TestSoak")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of the first job; each further one has the next")
)

const (
	memberHosts  = 3
	faultsPerJob = 3
	// jobTimeout is how long a job may take to recover before that counts as a hang.
	jobTimeout = 45 * time.Second

	// reportEvery is the number of steps between a worker's reports.
	reportEvery = 25

	stepped, doomed, rested, leased, finished, unneeded = "stepped", "doomed", "rested", "leased", "finished", "unneeded"
)

// An event is a line of a worker's output.
type event struct {
	Kind                              string
	PID, Generation, Rank, Size, Step int
}

type process struct {
	*proctest.Process
	host int
}

func (p process) last() (e event) {
	for line := range strings.Lines(p.Stdout.String()) {
		_ = json.Unmarshal([]byte(line), &e) // the last may be unfinished
	}
	return e
}

func (p process) count(kind string) int { return strings.Count(p.Stdout.String(), kind) }

func touch(t *testing.T, path string) { require.NoError(t, os.WriteFile(path, nil, 0o600)) }

// Each job has 3 to 8 processes on up to three hosts, and one job in four is on etcd. It gets three faults, such as kills,
// freezes, joins, cut links, a full run queue, a bad newcomer or the death of a member of etcd. Every process that the test
// did not end must hold the exact result of an undisturbed computation, never go back a step, and leak nothing.
func TestSoak(t *testing.T) {
	require.NoError(t, netns.Check())
	hosts := netns.NewNetwork(t, memberHosts+2)
	registry, firewalled := hosts[memberHosts], hosts[memberHosts+1]
	firewalled.Isolate(t, registry)
	registry.ServeStore(t)
	c := newCluster(t, registry.IPv4, registry.Command)
	failed, counts := 0, map[string]int{}
	for seed := *soakSeed; seed < *soakSeed+*soakJobs; seed++ {
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			j := &job{
				T: t, rng: rand.New(rand.NewPCG(seed, 0)), counts: counts,
				hosts: hosts[:memberHosts], registry: registry, firewalled: firewalled, etcd: c,
			}
			j.run(seed)
		}) {
			failed++
		}
		c.restore()
	}
	leases, err := c.control("get", "--keys-only", "--prefix", "goc10d-elastic/")
	require.NoError(t, err)
	assert.NotContains(t, string(leases), "/lease/")
	fmt.Printf("%d of %d jobs failed: %v\n", failed, *soakJobs, counts)
}

type job struct {
	*testing.T
	rng      *rand.Rand
	hosts    []netns.Host
	registry netns.Host
	// firewalled reaches the registry, and no member.
	firewalled netns.Host
	etcd       *cluster
	counts     map[string]int

	argv        []string
	backend     string
	onEtcd      bool
	least, most int
	all         []process
	// Once they have settled, members are in the order of their ranks. Until then they include the spares.
	members, spares []process
	// settle waits for a generation after this one, and for a step after this one.
	generation, step int
}

func (j *job) run(seed uint64) {
	backend, stop := []string{"shm", "fabric", "gloo", "auto"}[j.rng.IntN(4)], j.TempDir()+"/stop"
	if backend == "shm" {
		j.hosts = j.hosts[:1]
	}
	size := 3 + j.rng.IntN(2)
	j.least, j.onEtcd = 1+j.rng.IntN(2), j.rng.IntN(4) == 0
	j.backend, j.most = backend, []int{size, 8, 8}[j.rng.IntN(3)]
	j.argv = []string{
		worker, fmt.Sprint("-job=", seed), "-stop=" + stop, "-backend=" + backend, fmt.Sprint("-min=", j.least), fmt.Sprint("-max=", j.most),
		fmt.Sprint("-words=", []int{1000, 1_000_003}[j.rng.IntN(2)]), "-store=" + j.registry.IPv4 + ":" + netns.StorePort,
	}
	if j.counts[backend]++; j.onEtcd {
		j.argv = append(j.argv, "-etcd="+strings.Join(j.etcd.endpoints, ","), "-silence=1s")
		j.counts["etcd"]++
	}
	j.Log(j.argv[1:])
	defer func() {
		for _, p := range j.all {
			if j.Failed() {
				_, _ = p.Signal(syscall.SIGQUIT), p.Signal(syscall.SIGCONT)
				got := p.Result()
				j.Logf("process %d on host %d printed:\n%s%.20000s", p.Pid, p.host, got.Stdout, got.Stderr)
			}
		}
	}()

	for range size {
		j.join()
	}
	j.settle()
	for range faultsPerJob {
		if j.most == size && len(j.spares) == 0 {
			j.addSpare()
		}
		j.inject()
		for len(j.members) < j.least || len(j.members) < size && j.rng.IntN(3) > 0 {
			j.join()
		}
		j.settle()
	}
	touch(j.T, stop)
	if len(j.members) > j.least && j.rng.IntN(3) == 0 {
		j.counts["kill at the end"]++
		time.Sleep(time.Duration(j.rng.IntN(3000)) * time.Microsecond)
		j.kill(j.takeAny())
	}
	for _, p := range j.members {
		j.succeeds(p)
		assert.Equal(j, j.members[0].last().Step, p.last().Step)
	}
	for _, p := range j.spares {
		if p.Result().Code == 0 { // it has replaced the last to be killed
			j.succeeds(p)
		} else {
			assert.Equal(j, unneeded, p.last().Kind)
		}
	}
}

func (j *job) succeeds(p process) {
	require.Zero(j, p.Result().Code)
	require.Equal(j, finished, p.last().Kind)
}

func (j *job) start(host netns.Host, flags ...string) process {
	p := process{proctest.Start(j.T, host.Command(slices.Concat(j.argv, flags)...)), slices.Index(j.hosts, host)}
	j.all = append(j.all, p)
	return p
}

func (j *job) anyHost() netns.Host { return j.hosts[j.rng.IntN(len(j.hosts))] }

func (j *job) join() { j.members = append(j.members, j.start(j.anyHost())) }

// addSpare fills the job first.
func (j *job) addSpare() {
	j.counts["spare"]++
	for len(j.members) <= j.most {
		j.join()
	}
	j.await(func() bool {
		return !slices.ContainsFunc(j.members, func(p process) bool { return p.count(leased) == 0 })
	})
	j.settle()
}

func (j *job) await(condition func() bool) {
	j.Helper()
	require.Eventually(j, condition, jobTimeout, 5*time.Millisecond, "%v", j.argv)
}

// expectSteps makes settle content with more steps of the last generation, for a fault that need not end it.
func (j *job) expectSteps() {
	j.generation--
	for _, p := range j.all {
		j.step = max(j.step, p.last().Step+reportEvery)
	}
}

// settle waits until as many processes as fit have made a step in one generation, later than the last that did.
func (j *job) settle() {
	live := slices.Concat(j.members, j.spares)
	if len(live) > j.most {
		j.expectSteps()
	}
	j.await(func() bool {
		newest := 0
		for _, p := range live {
			newest = max(newest, p.last().Generation)
		}
		j.members, j.spares = nil, nil
		for _, p := range live {
			if e := p.last(); e.Generation == newest && e.Size == min(len(live), j.most) && e.Step > j.step {
				j.members = append(j.members, p)
			} else {
				j.spares = append(j.spares, p)
			}
		}
		return newest > j.generation && len(j.members) == min(len(live), j.most)
	})
	slices.SortFunc(j.members, func(a, b process) int { return a.last().Rank - b.last().Rank })
	j.generation, j.step = j.members[0].last().Generation, 0
	time.Sleep(time.Duration(j.rng.IntN(20_000)) * time.Microsecond)
}

func (j *job) take(i int) process {
	p := j.members[i]
	j.members = slices.Delete(j.members, i, i+1)
	return p
}

func (j *job) takeAny() process { return j.take(j.rng.IntN(len(j.members))) }

func (j *job) kill(ps ...process) {
	for _, p := range ps {
		_ = p.Kill() // at the end of a job it may have finished
	}
}
