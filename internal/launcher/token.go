package launcher

import (
	"context"
	"errors"
	"sync"

	"github.com/goc10d/goc10d/internal/launcher/supervise"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

var errCannotProve = errors.New("a rank keeps connecting to the store and cannot prove " + rendezvous.TokenVariable +
	", as PyTorch cannot: give c10d run --no-token, on every node")

// chooseToken makes none up for several nodes, which have no safe way to share it, or for Python.
func (s Spec) chooseToken(ctx context.Context) (rendezvous.Token, error) {
	if s.NoToken {
		return rendezvous.NoToken, nil
	}
	switch given, err := rendezvous.GivenToken(nil); {
	case err != nil || !given.IsDefault():
		return given, err
	case s.Python:
		return given, s.checkPythonIsLocal(ctx)
	case s.Nodes == 1:
		return rendezvous.NewToken(), nil
	default:
		return given, nil
	}
}

// checkPythonIsLocal lets every node say at once that the job needs --no-token.
func (s Spec) checkPythonIsLocal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.lookupTimeout())
	defer cancel()
	isRemote, err := rendezvous.IsRemote(ctx, s.MasterAddr)
	if isRemote {
		return rendezvous.ErrPythonNeedsOpenStore
	}
	return err
}

// A proofLog names the hosts that are refused, and notices clients that retry without the token.
// Ours give up at once and say why, but PyTorch's take the challenge for a fault and go on for many minutes.
type proofLog struct {
	fail context.CancelCauseFunc

	mu       sync.Mutex
	proved   map[int]bool    // by rank's session
	refusals map[int]int     // by process
	hosts    map[string]bool // that have been named
	warned   bool
}

// These bound what strangers can make the log hold and print.
const (
	maxRefusedProcesses = 4 * maxRanksPerNode
	maxRefusedHosts     = 16
)

func newProofLog(fail context.CancelCauseFunc) *proofLog {
	return &proofLog{fail: fail, proved: map[int]bool{}, refusals: map[int]int{}, hosts: map[string]bool{}}
}

// record ends the job only over a rank of this node that has never been admitted,
// so that a stranger cannot end a job that is under way.
func (l *proofLog) record(token rendezvous.Token, proof tcpstore.Proof) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if proof.Host == "" {
		l.recordLocal(proof.PID, proof.Proved)
	} else if !proof.Proved && !l.hosts[proof.Host] && len(l.hosts) < maxRefusedHosts {
		l.hosts[proof.Host] = true
		say("%s", token.Refusal(proof.Host))
	}
}

func (l *proofLog) recordLocal(pid int, proved bool) {
	session, isRank := supervise.SessionOf(pid)
	if proved {
		if isRank {
			l.proved[session] = true
		}
		return
	}
	if len(l.refusals) == maxRefusedProcesses {
		clear(l.refusals)
	}
	switch l.refusals[pid]++; {
	case l.refusals[pid] == 1:
	case isRank && !l.proved[session]:
		l.fail(errCannotProve)
	case !l.warned:
		l.warned = true
		say("the store keeps refusing a client that cannot prove %s; if it is a PyTorch rank, give c10d run --no-token",
			rendezvous.TokenVariable)
	}
}
