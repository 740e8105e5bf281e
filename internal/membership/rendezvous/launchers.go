package rendezvous

import (
	"errors"
	"fmt"
	"strconv"
)

// launcher is a way in which ranks get started, known by the variables it sets.
type launcher struct {
	// Where there are several variables, the first that is set counts.
	rank, size           []string
	localRank, localSize string
	// addressHint tells how to supply the address that the launcher does not.
	addressHint string
}

var (
	torchrun = &launcher{
		rank: []string{"RANK"}, size: []string{"WORLD_SIZE"}, localRank: "LOCAL_RANK", localSize: "LOCAL_WORLD_SIZE",
	}
	openMPI = &launcher{
		rank: []string{"OMPI_COMM_WORLD_RANK"}, size: []string{"OMPI_COMM_WORLD_SIZE"},
		localRank: "OMPI_COMM_WORLD_LOCAL_RANK", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
		addressHint: "mpirun -x MASTER_ADDR=HOST -x MASTER_PORT=29500",
	}
	// In its port mode MPICH sets PMI_ID and no size, which WORLD_SIZE then gives.
	mpich = &launcher{
		rank: []string{"PMI_RANK", "PMI_ID"}, size: []string{"PMI_SIZE", "WORLD_SIZE"},
		localRank: "MPI_LOCALRANKID", localSize: "MPI_LOCALNRANKS",
		addressHint: "mpiexec -genv MASTER_ADDR HOST -genv MASTER_PORT 29500",
	}
	slurm = &launcher{
		rank: []string{"SLURM_PROCID"}, size: []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, localRank: "SLURM_LOCALID",
	}
	kubernetes = &launcher{
		rank: []string{"JOB_COMPLETION_INDEX"}, size: []string{"WORLD_SIZE"},
		addressHint: "MASTER_ADDR=JOBNAME-0.SUBDOMAIN with a headless Service, and MASTER_PORT=29500",
	}
)

// Launched reports whether a launcher started this process as a rank, even if
// the variables are incomplete. A nil getenv stands for [os.Getenv].
func Launched(getenv func(string) string) bool { return detect(getenv) != nil }

// detect returns the innermost launcher: torchrun often runs under mpirun, and
// both under srun, whose variables the ranks then inherit.
func detect(env environment) *launcher {
	switch {
	case torchrun.gaveRank(env):
		return torchrun
	case openMPI.gaveRank(env):
		return openMPI
	case mpich.gaveRank(env) && !pmiIsSlurms(env):
		return mpich
	case isSlurmRank(env):
		return slurm
	case kubernetes.gaveRank(env) && !isKubeflowNode(env):
		return kubernetes
	}
	for _, l := range []*launcher{torchrun, openMPI, mpich} {
		if env.get(l.size[0]) != "" && (l != mpich || !pmiIsSlurms(env)) {
			return l
		}
	}
	return nil
}

func (l *launcher) gaveRank(env environment) bool { return env.first(l.rank...).isSet() }

// isKubeflowNode reports whether the pod's index counts nodes, each of which is to start its own ranks.
func isKubeflowNode(env environment) bool {
	return env.get("PET_NNODES") != "" && env.get("WORLD_SIZE") == ""
}

// position is a rank and a size that are yet to be checked.
type position struct{ rank, size setting }

func (l *launcher) position(env environment) position {
	return position{env.first(l.rank...), env.first(l.size...)}
}

func (p position) parse() (rank, size int, err error) {
	switch {
	case p.rank.isSet() && !p.size.isSet():
		return 0, 0, fmt.Errorf("%s is not set, although %v is", p.size.name, p.rank)
	case p.size.isSet() && !p.rank.isSet():
		return 0, 0, fmt.Errorf("%s is not set, although %v is", p.rank.name, p.size)
	case !p.size.isSet():
		return 0, 0, errors.New("RANK and WORLD_SIZE are not set: start the program with " +
			"c10d run, torchrun, mpirun or srun, or set Config.Rank and Config.Size " +
			"(under SLURM, a batch script or a shell from salloc or srun --pty is no rank)")
	}
	if size, err = p.size.integer(1, maxSize); err != nil {
		return 0, 0, err
	}
	if rank, err = p.rank.integer(0, size-1); err != nil {
		return 0, 0, fmt.Errorf("%w, since %v", err, p.size)
	}
	return rank, size, nil
}

// spread is what is known about the hosts of a job.
type spread int

const (
	unknownHosts spread = iota
	oneHost
	severalHosts
)

func (l *launcher) spread(env environment, size int) (spread, error) {
	var local int
	var err error
	switch {
	case l == slurm:
		local, err = slurmTasksOnFirstNode(env)
	case l.localSize != "" && env.get(l.localSize) != "":
		local, err = env.first(l.localSize).integer(1, maxSize)
	}
	switch {
	case err != nil:
		return unknownHosts, err
	case local >= size:
		return oneHost, nil
	case local == 0 || l == torchrun: // torchrun's "nodes" may share a host
		return unknownHosts, nil
	}
	return severalHosts, nil
}

// checkWorldSize refuses a WORLD_SIZE that contradicts the launcher's own count.
func checkWorldSize(env environment, launched setting, size int) error {
	given := env.first("WORLD_SIZE")
	if n, err := strconv.Atoi(given.value); given.isSet() && (err != nil || n != size) {
		return fmt.Errorf("%v contradicts %v: unset it, or set RANK too", given, launched)
	}
	return nil
}
