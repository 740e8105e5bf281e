package elastic

import (
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// inject causes one fault, which at least one member survives.
func (j *job) inject() {
	type fault struct {
		name     string
		possible bool
		cause    func()
	}
	n := len(j.members)
	hasRoom := n+len(j.spares) < j.most
	spread := slices.ContainsFunc(j.members, func(p process) bool { return p.host != j.members[0].host })
	faults := slices.DeleteFunc([]fault{
		{"kill", n > 1, func() { j.kill(j.takeAny()) }},
		{"kill of rank 0", n > 1, func() { j.kill(j.take(0)) }},
		{"two kills at once", n > 2, func() { j.kill(j.takeAny(), j.takeAny()) }},
		{"kill during recovery", n > 2, j.killDuringRecovery},
		{"kill during the transfer", n > 1 && hasRoom, j.killDuringTransfer},
		{"freeze", n > 1, j.freeze},
		{"SIGTERM", n > 1, j.terminate},
		{"join", n < 6, j.join},
		{"cut from the peers", spread, func() { j.cut(true) }},
		{"cut from everything", spread, func() { j.cut(false) }},
		{"short outage", spread, j.shortOutage},
		{"vanished host", spread, j.vanish},
		{"pause of all members", true, j.pauseAll},
		{"busy rank", true, j.keepBusy},
		{"bad newcomer", hasRoom, j.badNewcomer},
		{"bad newcomer", hasRoom, j.badNewcomer}, // it has many kinds
		{"loss of an etcd member", j.onEtcd && !slices.Contains(j.etcd.members[:], nil), func() {
			j.etcd.kill(j.rng.IntN(len(j.etcd.members)))
			j.join()
		}},
	}, func(f fault) bool { return !f.possible })
	f := faults[j.rng.IntN(len(faults))]
	j.Log(f.name)
	j.counts[f.name]++
	f.cause()
}

func (j *job) killDuringRecovery() {
	j.kill(j.takeAny())
	time.Sleep(time.Duration(j.rng.IntN(30_000)) * time.Microsecond)
	j.kill(j.takeAny())
}

// killDuringTransfer has a newcomer begin one. Half the time the victim is the root.
func (j *job) killDuringTransfer() {
	victim := j.take(j.rng.IntN(2) * j.rng.IntN(len(j.members)))
	require.NoError(j, victim.Signal(syscall.SIGUSR1))
	j.await(func() bool { return victim.count(doomed) > 0 })
	j.join()
	require.Equal(j, -1, victim.Result().Code)
}

// freeze wakes its victim around the time of its eviction, or once the others have gone on without it.
func (j *job) freeze() {
	victim := j.takeAny()
	require.NoError(j, victim.Signal(syscall.SIGSTOP))
	if len(j.members) >= j.least && j.rng.IntN(2) == 0 {
		j.settle()
	} else {
		time.Sleep(time.Duration(450+j.rng.IntN(250)) * time.Millisecond)
	}
	require.NoError(j, victim.Signal(syscall.SIGCONT))
	j.members = append(j.members, victim)
	j.join() // so that a generation follows in any case
}

func (j *job) terminate() {
	leaver := j.takeAny()
	require.NoError(j, leaver.Signal(syscall.SIGTERM))
	j.succeeds(leaver)
}

// cut lasts longer than a step's deadline and a lease.
func (j *job) cut(spareRegistry bool) {
	victim := j.hosts[j.members[j.rng.IntN(len(j.members))].host]
	spared := victim
	if spareRegistry {
		spared = j.registry
	}
	defer victim.Isolate(j.T, spared)()
	time.Sleep(time.Duration(1800+j.rng.IntN(600)) * time.Millisecond)
}

// shortOutage ends before a lease would, or just about then.
func (j *job) shortOutage() {
	victim := j.hosts[j.members[j.rng.IntN(len(j.members))].host]
	mend := victim.Isolate(j.T, victim)
	time.Sleep(time.Duration(50+j.rng.IntN(550)) * time.Millisecond)
	mend()
	j.join() // so that a generation follows in any case
}

// vanish ends a host's processes as a power cut does, which closes no connection.
func (j *job) vanish() {
	host := j.members[j.rng.IntN(len(j.members))].host
	defer j.hosts[host].Isolate(j.T, j.hosts[host])()
	isLost := func(p process) bool { return p.host == host }
	for _, p := range slices.Concat(j.members, j.spares) {
		if isLost(p) {
			j.kill(p)
		}
	}
	j.members, j.spares = slices.DeleteFunc(j.members, isLost), slices.DeleteFunc(j.spares, isLost)
	for len(j.members) < j.least {
		j.members = append(j.members, j.start(j.hosts[j.members[0].host]))
	}
	j.settle()
	j.expectSteps()
}

// pauseAll outlasts their leases, while any spare stays awake.
func (j *job) pauseAll() {
	for _, p := range j.members {
		require.NoError(j, p.Signal(syscall.SIGSTOP))
	}
	time.Sleep(time.Duration(700+j.rng.IntN(2000)) * time.Millisecond)
	for _, i := range j.rng.Perm(len(j.members)) {
		require.NoError(j, j.members[i].Signal(syscall.SIGCONT))
	}
	j.join() // so that a generation follows in any case
}

// keepBusy fills the run queue of a member for longer than its lease, which it must keep in a store.
// On etcd, goroutines send the renewals, so there the job has only to go on.
func (j *job) keepBusy() {
	p := j.members[j.rng.IntN(len(j.members))]
	leases, rests := p.count(leased), p.count(rested)
	require.NoError(j, p.Signal(syscall.SIGUSR2))
	j.await(func() bool { return p.count(rested) > rests })
	j.expectSteps()
	j.settle()
	if j.onEtcd {
		j.join() // so that a generation follows in any case
		return
	}
	assert.Equal(j, leases, p.count(leased), "a busy member was evicted")
	j.expectSteps()
}

// badNewcomer must fail alone, and say why.
func (j *job) badNewcomer() {
	kinds := [][2]string{
		{"-flaw=setting", "SkipCallCheck"}, {"-words=77", "[77]"}, {"-max=9", "9 members"}, {"-flaw=call", "disagree"},
		{"-flaw=error", "out of cheese"}, {"-flaw=panic", "out of cheese"}, {"-flaw=freeze", ""}, {"-flaw=firewall", "reach"},
	}
	if j.backend == "fabric" {
		kinds = append(kinds, [2]string{"-flaw=library", "libfabric"})
	}
	kind, host := kinds[j.rng.IntN(len(kinds))], j.anyHost()
	flag, reason := kind[0], kind[1]
	if flag == "-flaw=firewall" {
		host = j.firewalled
	}
	j.Log(flag)
	j.counts["newcomer with "+flag]++
	p := j.start(host, flag)
	if flag == "-flaw=freeze" {
		proctest.AwaitState(j.T, 'T', p.Pid)
		defer j.kill(p)
	} else {
		require.NotZero(j, p.Result().Code)
		assert.Contains(j, p.Result().Stderr, reason)
	}
	j.expectSteps()
	j.settle()
	j.expectSteps()
}
