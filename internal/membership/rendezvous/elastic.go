package rendezvous

import (
	"errors"
	"net"
	"os"
	"strconv"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/generation"
)

// An Exclusive is a Config.Store whose keys serve one Init alone. The environment's run and
// restarts do not apply to it, since its ranks may come from different launchers.
type Exclusive struct {
	store.Store
	Local net.Addr
	// LocalRank is the one that the process had in its last generation, if it was in one.
	LocalRank *int
}

// LocalAddr tells the backends which of this host's addresses to use.
func (e Exclusive) LocalAddr() net.Addr { return e.Local }

var errElastic = errors.New("the launcher runs an elastic job, whose ranks come and go: " +
	"call elastic.Run or launch.Elastic, or leave out --min-ranks and the range in --nnodes")

// An Elastic is what our launcher has told a process that may join an elastic job.
type Elastic struct {
	// Store is the address of the launcher's store. If it is empty, so is all else but Token.
	Store        string
	Token        Token
	Job, Process string
	Rank         int
	// Min and Max are both the world size if the launcher's job is not elastic.
	Min, Max int
}

// ResolveElastic reads this process's environment.
func ResolveElastic() (e Elastic, err error) {
	env := environment(os.Getenv)
	if e.Token, err = GivenToken(env); err != nil || env.get(LauncherPortVariable) == "" {
		return e, err
	}
	at, err := envAddress(env, torchrun)
	if err != nil || env.get(LauncherPortVariable) != strconv.Itoa(at.port) { // another launcher runs under ours
		return e, err
	}
	e.Store, e.Job, e.Process = at.String(), env.get("TORCHELASTIC_RUN_ID"), env.get(generation.ProcessVariable)
	var errs [3]error
	e.Rank, errs[0] = env.first("RANK").natural()
	e.Min, errs[1] = env.first(generation.MinVariable, "WORLD_SIZE").natural()
	e.Max, errs[2] = env.first(generation.MaxVariable, "WORLD_SIZE").natural()
	return e, errors.Join(errs[:]...)
}

// SharedToken returns the token for a member's store in a job whose members may have different launchers.
// They lack one that this node's launcher has made up.
func (e Elastic) SharedToken(isOnLoopback bool) (Token, error) {
	t := e.Token
	if t.isLaunchers() {
		t = Token{}
	}
	if isOnLoopback {
		return t, nil
	}
	return t.BeyondLoopback()
}
