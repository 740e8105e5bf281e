package rendezvous

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/generation"
)

const (
	defaultTimeout = 30 * time.Minute
	// maxSize leaves each rank four of the connections that the store's server takes.
	maxSize = 1 << 16
)

// Request holds the caller's settings, which beat the environment.
type Request struct {
	Backend, InitMethod string
	PyTorch             string
	Store               store.Store
	Rank, Size          int // Rank counts only if Size > 0
	Timeout             time.Duration
	HostTimeout         time.Duration
	Getenv              func(string) string // nil stands for os.Getenv
}

// Plan says who this rank is and where it finds the others.
type Plan struct {
	Backend     string
	Timeout     time.Duration
	HostTimeout time.Duration
	Rank, Size  int
	PyTorch     PyTorch
	Restarts    Restarts
	// PyTorchLocalRank takes the place of [Plan.LocalRank] if PyTorch is set.
	PyTorchLocalRank int

	// At most one of store, path and address is set.
	store   store.Store
	path    string
	address address
	token   Token // for the store at address
	// agentServes says that the launcher serves the store at address.
	agentServes bool
	launcher    *launcher // nil unless the rank came from the environment
	spread      spread
	// run names the job through all its restarts, and prefixes its keys.
	run          string
	restartCount int  // of this rank's node
	restartable  bool // by any launcher, whether or not that keeps the store's keys
}

// Resolve makes a plan without using the network. Its errors name the variable
// or setting at fault.
func Resolve(r Request) (Plan, error) {
	env := environment(r.Getenv)
	if r.Store != nil && strings.TrimSpace(r.InitMethod) != "" {
		return Plan{}, errors.New("both Config.Store and Config.InitMethod are set: choose one")
	}
	method, err := parseInitMethod(r.InitMethod)
	if err != nil {
		return Plan{}, err
	}
	p := Plan{
		Backend: strings.ToLower(cmp.Or(strings.TrimSpace(r.Backend), env.get("C10D_BACKEND"), "auto")),
		store:   r.Store,
		path:    method.path,
		address: method.address,
	}
	if p.Timeout, err = resolveTimeout(r.Timeout, env); err != nil {
		return Plan{}, err
	}
	if p.HostTimeout, err = HostTimeout(r.HostTimeout, r.Getenv); err != nil {
		return Plan{}, err
	}
	if _, err := resolvePortRange(env); err != nil {
		return Plan{}, err
	}
	if err := p.resolvePosition(r, method.position, env); err != nil {
		return Plan{}, err
	}
	if p.store == nil && p.path == "" {
		if err := p.resolveAddress(env); err != nil {
			return Plan{}, err
		}
	}
	if err := p.resolvePyTorch(r.PyTorch, env); err != nil {
		return Plan{}, err
	}
	if p.PyTorch != 0 {
		p.PyTorchLocalRank = p.launchersLocalRank(env)
	}
	if err := p.resolveToken(env); err != nil {
		return Plan{}, err
	}
	if _, ok := p.store.(Exclusive); ok {
		return p, nil
	}
	if err := p.resolveRestarts(env); err != nil {
		return Plan{}, err
	}
	p.run = resolveRun(env, p.launcher)
	return p, nil
}

// HasAddress reports whether the plan leads to a store. Launchers such as
// mpirun give only a rank and a size.
func (p Plan) HasAddress() bool { return p.store != nil || p.path != "" || p.address.host != "" }

// RankZeroServes reports whether the store ends with rank 0's process.
func (p Plan) RankZeroServes() bool { return p.address.host != "" && !p.agentServes }

// UnderMPI reports whether the rank came from an MPI launcher.
func (p Plan) UnderMPI() bool { return p.launcher == openMPI || p.launcher == mpich }

// RestartableRun names the job through all its restarts. It is empty unless a launcher may restart it.
func (p Plan) RestartableRun() string {
	if !p.restartable {
		return ""
	}
	return p.run + " " + p.Place()
}

func (p Plan) String() string {
	return fmt.Sprintf("rank %d of %d, backend %s, timeout %v, rendezvous %s", p.Rank, p.Size, p.Backend, p.Timeout, p.Place())
}

// Place says where the ranks meet.
func (p Plan) Place() (place string) {
	switch {
	case p.store != nil:
		place = "in Config.Store"
	case p.path != "":
		place = "in the file " + p.path
	case !p.HasAddress():
		place = "through MPI"
	case p.agentServes:
		place = fmt.Sprintf("at %v, which the launcher serves", p.address)
	default:
		place = fmt.Sprintf("at %v, which rank 0 serves", p.address)
	}
	if p.PyTorch != 0 {
		place = fmt.Sprintf("with PyTorch %d %s", p.PyTorch, place)
	}
	return place
}

func resolveTimeout(given time.Duration, env environment) (time.Duration, error) {
	switch s := env.first("C10D_TIMEOUT"); {
	case given < 0:
		return 0, fmt.Errorf("negative Config.Timeout %v", given)
	case given > 0:
		return given, nil
	case s.isSet():
		return s.duration()
	}
	return defaultTimeout, nil
}

func (p *Plan) resolvePosition(r Request, query position, env environment) (err error) {
	if r.Size != 0 {
		given := position{setting{"Config.Rank", strconv.Itoa(r.Rank)}, setting{"Config.Size", strconv.Itoa(r.Size)}}
		for _, pair := range [][2]setting{{query.rank, given.rank}, {query.size, given.size}} {
			if pair[0].isSet() && pair[0].value != pair[1].value {
				return fmt.Errorf("%v contradicts %v", pair[0], pair[1])
			}
		}
		p.Rank, p.Size, err = given.parse()
		return err
	}

	if env.get(generation.ProcessVariable) != "" && !query.size.isSet() {
		return errElastic
	}
	l := cmp.Or(detect(env), torchrun)
	launched := l.position(env)
	final := launched
	if query.size.isSet() {
		final.size = query.size
	}
	if query.rank.isSet() {
		final.rank = query.rank
	}
	if p.Rank, p.Size, err = final.parse(); err != nil || final != launched {
		return err
	}
	if err := checkWorldSize(env, launched.size, p.Size); err != nil {
		return err
	}
	p.launcher = l
	p.spread, err = l.spread(env, p.Size)
	return err
}

func (p *Plan) resolveAddress(env environment) (err error) {
	fromEnv, err := envAddress(env, p.launcher)
	if p.address.host == "" {
		if err != nil {
			return err
		}
		p.address = fromEnv
	}
	if p.spread == severalHosts && isLoopback(p.address.host) {
		return fmt.Errorf("%s gives the loopback address %s, but the job spans several hosts: "+
			"name the host of rank 0", p.address.origin, p.address.host)
	}
	if p.address.host == fromEnv.host && p.address.port == fromEnv.port {
		p.agentServes, err = env.first("TORCHELASTIC_USE_AGENT_STORE").boolean()
		return err
	}
	return nil
}

// resolveToken refuses a token that nobody would check. Config.Store is its caller's to guard.
func (p *Plan) resolveToken(env environment) (err error) {
	if p.store != nil {
		return nil
	}
	switch p.token, err = GivenToken(env); {
	case err != nil || p.address.host != "" || !p.token.isChosen():
	case p.path != "":
		return fmt.Errorf("%s is set, and a file store cannot check it: unset it, and guard the file by its permissions", TokenVariable)
	case p.UnderMPI():
		return fmt.Errorf("%s is set, and MPI cannot check it: unset it, or set MASTER_ADDR and MASTER_PORT", TokenVariable)
	}
	// Ranks that are all on one host need no file for a token, since they can meet on loopback.
	if p.RankZeroServes() && p.token.IsDefault() && p.PyTorch == 0 && p.clients() == LocalClients && !isLoopback(p.address.host) {
		p.address.host = Loopback
	}
	return err
}

// resolveRun keeps jobs that share a store, or a port, from reading each other's keys.
func resolveRun(env environment, l *launcher) string {
	run := env.get("TORCHELASTIC_RUN_ID")
	if run == "" && l == slurm {
		run = slurmRunID(env)
	}
	return "run=" + url.PathEscape(cmp.Or(run, "none"))
}
