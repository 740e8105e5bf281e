package rendezvous

import (
	"math"
	"strconv"
)

// LauncherPortVariable holds the port of a store that our launcher serves, and empties before each restart.
const LauncherPortVariable = "C10D_LAUNCHER_PORT"

// Restarts says whether a launcher may start the job's ranks again, on a store that keeps their keys.
type Restarts int

const (
	// NeverRestarted is for a launcher that does not restart ranks, or empties its store first.
	NeverRestarted Restarts = iota
	// RestartsLeft says that a restart follows if this rank fails.
	RestartsLeft
	// NoRestartsLeft says that none does. torchrun still restarts a healthy rank for the sake of another node.
	NoRestartsLeft
)

// resolveRestarts reads the count of this rank's node. It cannot tell the job's attempts
// apart, since torchrun raises it only on a node where a rank has failed.
func (p *Plan) resolveRestarts(env environment) (err error) {
	count, limit := env.first("TORCHELASTIC_RESTART_COUNT"), env.first("TORCHELASTIC_MAX_RESTARTS")
	p.restartable = limit.isSet() && env.get("TORCHELASTIC_MAX_RESTARTS") != "0"
	if !count.isSet() || p.agentServes && env.get(LauncherPortVariable) == strconv.Itoa(p.address.port) {
		return nil
	}
	p.Restarts = RestartsLeft
	if p.restartCount, err = count.natural(); err != nil || !limit.isSet() {
		return err
	}
	most, err := limit.integer(math.MinInt, math.MaxInt) // torchrun takes a negative limit as zero
	if p.restartCount >= most {
		p.Restarts = NoRestartsLeft
	}
	return err
}
