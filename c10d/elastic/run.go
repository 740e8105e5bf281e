package elastic

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/timeouts"
)

var (
	// ErrResize is how [Generation.CheckMembers] ends a generation.
	ErrResize = errors.New("elastic: the members are changing")
	// ErrFinished reports a job that has succeeded without this process, whose state is therefore not the final one.
	ErrFinished = errors.New("elastic: the job has finished without this process; a new run needs a new name in the registry")
	// ErrRejected reports that a job goes on without this newcomer, and says what is wrong with it.
	ErrRejected = errors.New("elastic: the job has rejected this process")
	// ErrStateLost reports that no member with the job's state is left. The job has to start again from a checkpoint.
	ErrStateLost = errors.New("the job's state is lost")
)

// Run joins a job, and calls fn once for each generation, with state equal on all its members. It
// returns nil once fn has on all members of one generation, or once this member has left as [Config.Leave] asked. So
// the job's results are for fn to write. If a peer is lost at the very end, fn is called again with no step left to do.
//
// An error from fn leads to the next generation if it is [ErrResize], or if a lost peer or a call's deadline
// has broken the generation's group or one made from it. Any other ends the job, as does a panic: Run returns it here, and quotes it on the others.
// Until the job has made a step with a newcomer, the newcomer is taken for the cause, and alone gets [ErrRejected].
// When a member is lost, fn's context is cancelled and its group closed, and it must return soon.
//
// When ctx ends, this process leaves at once, and the others go on as after its death.
// A job, and its Registry, serve one call of Run in each process.
func Run(ctx context.Context, cfg Config, state *State, fn func(context.Context, *Generation) error) error {
	if ctx == nil || state == nil || fn == nil {
		return invalid("the context, the state or the function is nil")
	}
	s, err := resolve(cfg)
	if err != nil {
		return err
	}
	if s.Leave == nil {
		terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		s.Leave = terminated.Done()
	}
	m := &member{setup: s, state: state}
	if err := m.describeState(); err != nil {
		return err
	}
	disconnect, err := m.connect(ctx)
	if err != nil {
		return fmt.Errorf("elastic: %w", err)
	}
	defer disconnect()

	a := startAgent(ctx, m)
	defer a.stop()
	var last error
	inGeneration := false
	defer func() {
		if inGeneration {
			a.reportPanic()
		}
	}()
	for assigned, ok := a.next(); ok; assigned, ok = a.next() {
		var result generation.Result
		inGeneration = true
		result, last = m.runGeneration(assigned, fn)
		inGeneration = false
		a.results <- result
	}
	return a.outcome(last)
}

// A member is this process's part in a job.
type member struct {
	setup
	state   *State
	staging tensorutil.Staging
	self    generation.Member
	// layout describes the state with which the process started. A trial must not look at one that is in use.
	layout     []string
	stateBytes int
	watchdog   watchdog
	// localRank is nil until the function has been called. The process keeps it, as it keeps the GPU that it chose by it.
	// Trials read it in the background.
	localRank atomic.Pointer[int]
	// server is for the generations in which it falls to this member to serve the group's store.
	server *tcpstore.Server
	// launcherRegistry is the launcher's store, if the launcher of an elastic job cannot read the registry.
	launcherRegistry Registry
	// isLaunchersJob says that the registry is the launcher's store, whose token all members therefore hold.
	isLaunchersJob bool
	// hasNewcomer is for [Generation.CheckMembers], which must not wait for the registry.
	hasNewcomer atomic.Bool
}

// wantsResize lets a generation make a step before it ends for a newcomer, so that no number of them can stall the job.
func (m *member) wantsResize() bool {
	return m.hasNewcomer.Load() && m.watchdog.hasChecked() || m.isAskedToLeave()
}

func (m *member) describeState() error {
	tensors, layout, err := m.state.list()
	for _, t := range tensors {
		m.stateBytes += t.Bytes()
	}
	m.layout = layout
	return err
}

func (m *member) isAskedToLeave() bool {
	select {
	case <-m.Leave:
		return true
	default:
		return false
	}
}

// tokenOf returns the job's token for a member's store, and the secret that the store asks
// for. That includes the member's id, which keeps out whoever cannot read the record.
func (m *member) tokenOf(server generation.Member) (token rendezvous.Token, secret string, err error) {
	if token = m.launcher.Token; !m.isLaunchersJob {
		token, err = m.launcher.SharedToken(server.Local)
	}
	return token, token.Secret() + server.Process, err
}

// dial connects to a member's store.
func (m *member) dial(ctx context.Context, server generation.Member) (*store.Client, error) {
	token, secret, err := m.tokenOf(server)
	if err != nil {
		return nil, err
	}
	client, err := store.Dial(ctx, server.Store, store.WithToken(secret), store.WithHostTimeout(m.Group.HostTimeout))
	return client, token.Explain(err, server.Host)
}

// connect reaches the launcher, and starts to listen.
func (m *member) connect(ctx context.Context) (disconnect func(), _ error) {
	hangUp := func() error { return nil }
	m.isLaunchersJob = m.Registry == nil
	if m.Registry == nil || m.launcher.Process != "" {
		ctx, cancel := context.WithTimeout(ctx, min(m.Group.Timeout, timeouts.Request)) // it is there before its ranks
		defer cancel()
		switch client, err := store.Dial(ctx, m.launcher.Store, store.WithToken(m.launcher.Token.Secret()), store.WithHostTimeout(m.Group.HostTimeout)); {
		case err == nil && m.Registry == nil:
			m.Registry, hangUp = StoreRegistry(client, m.launcher.Job), client.Close
		case err == nil:
			m.launcherRegistry, hangUp = StoreRegistry(client, m.launcher.Job), client.Close
		case m.Registry == nil:
			return nil, fmt.Errorf("reaching the launcher's store: %w", err)
		}
	}

	local, err := netip.ParseAddrPort(fmt.Sprint(m.Registry.LocalAddr()))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the registry's LocalAddr: %w", err), hangUp())
	}
	listener, err := rendezvous.Listen(ctx, local.Addr().String(), 0, rendezvous.RemoteClients)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listening for the other members: %w", err), hangUp())
	}
	host, _ := os.Hostname() // a machine without a name is like any other
	m.self = generation.Member{
		Identity: generation.Identity{
			Process: cmp.Or(m.launcher.Process, rand.Text()), Name: fmt.Sprintf("process %d on %s", os.Getpid(), host),
			Host: host, Order: m.launcher.Rank,
		},
		Store: listener.Addr().String(), Local: local.Addr().IsLoopback(),
	}
	_, secret, err := m.tokenOf(m.self)
	if err != nil {
		return nil, errors.Join(err, listener.Close(), hangUp())
	}
	m.server = tcpstore.Serve(listener, tcpstore.Options{Token: secret, HostTimeout: m.Group.HostTimeout})
	return func() { _, _ = m.server.Close(), hangUp() }, nil
}
