package launcher

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
)

// environment returns the launcher's environment plus what torchrun gives a worker.
func environment(spec Spec, place placement, cores, localRank int) []string {
	// A job that a rank of an elastic one starts is a job of its own.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == generation.MinVariable || name == generation.MaxVariable || name == generation.ProcessVariable
	})
	set := func(name string, value any) { env = append(env, fmt.Sprintf("%s=%v", name, value)) }
	setDefault := func(name string, value any) {
		if os.Getenv(name) == "" {
			set(name, value)
		}
	}

	rank := place.firstRank + localRank
	set("RANK", rank)
	set("WORLD_SIZE", place.worldSize)
	set("LOCAL_RANK", localRank)
	set("LOCAL_WORLD_SIZE", spec.Ranks)
	set("GROUP_RANK", spec.NodeRank)
	set("GROUP_WORLD_SIZE", spec.Nodes)
	set("ROLE_NAME", spec.Role)
	set("ROLE_RANK", rank)
	set("ROLE_WORLD_SIZE", place.worldSize)
	set("MASTER_ADDR", spec.MasterAddr)
	set("MASTER_PORT", spec.MasterPort)
	set(rendezvous.LauncherPortVariable, spec.MasterPort)
	set("TORCHELASTIC_USE_AGENT_STORE", "True")
	set("TORCHELASTIC_RUN_ID", place.runID)
	set("TORCHELASTIC_RESTART_COUNT", place.restarts)
	set("TORCHELASTIC_MAX_RESTARTS", spec.MaxRestarts)
	env = append(env, spec.token.Variables()...)
	set("TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT")
	setDefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", 1)
	setDefault("PYTHONUNBUFFERED", 1) // or a rank that is stopped would lose its last output

	if cores < runtime.NumCPU() || spec.Ranks > 1 {
		// Equal shares: a synchronous job runs at the pace of its slowest rank.
		share := max(1, cores/spec.Ranks)
		setDefault("GOMAXPROCS", share)
		setDefault("OMP_NUM_THREADS", share)
	}
	return env
}
