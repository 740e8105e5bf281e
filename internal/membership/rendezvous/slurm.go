package rendezvous

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/platform"
)

const (
	// SLURM numbers its own steps, such as the batch script and the shell of
	// salloc, from here up.
	firstSpecialStep = 0xfffffff0
	// Derived ports lie above Linux's ephemeral range.
	firstSlurmPort = 61440
	slurmPorts     = 4096
	// slurmStepDaemon is the parent of every task and batch script.
	slurmStepDaemon = "slurmstepd"
)

func slurmStep(env environment) setting { return env.first("SLURM_STEP_ID", "SLURM_STEPID") }

// isSlurmRank reports whether srun started this process, or a wrapper of it, as a task.
// The variables alone cannot tell, because all that starts from a task inherits them.
func isSlurmRank(env environment) bool {
	return hasSlurmStep(env) && !inBatchScript(env) && !inSlurmShell(env)
}

// hasSlurmStep tells the variables of srun from those of sbatch, which include SLURM_PROCID too.
func hasSlurmStep(env environment) bool {
	step := slurmStep(env)
	if id, err := strconv.ParseInt(step.value, 10, 64); err == nil && (id < 0 || id >= firstSpecialStep) {
		return false
	}
	return step.isSet() || env.get("SLURM_STEP_NODELIST") != ""
}

// inBatchScript recognises a script that was submitted from a step, whose variables
// sbatch passes on. Its slurmstepd has a title such as "slurmstepd: [17.batch]".
func inBatchScript(env environment) bool {
	_, stepd, _ := slurmAncestors(env)
	return stepd.Name == slurmStepDaemon && strings.Contains(stepd.Title, ".batch]")
}

// inSlurmShell reports whether this process was started from the prompt of srun --pty.
// SLURM_PTY_PORT is also set for srun --pty PROGRAM, and for any step started from that prompt.
func inSlurmShell(env environment) bool {
	if env.get("SLURM_PTY_PORT") == "" {
		return false
	}
	ancestors, parentOfTask, visible := slurmAncestors(env)
	if visible && parentOfTask.Name != slurmStepDaemon {
		return true // The variables were copied into a shell that SLURM did not start.
	}
	// A program in the background may have lost its parent, so the task counts even if it is no ancestor.
	self, _ := readProcess("self")
	if task, ok := readProcess(env.get("SLURM_TASK_PID")); ok && task.PID != self.PID {
		ancestors = append(ancestors, task)
	}
	return slices.ContainsFunc(ancestors, func(p platform.Process) bool { return p.Interactive })
}

// slurmAncestors returns this process's ancestors up to the task, and the task's parent if that is
// visible. In a PID namespace it is not, and the ancestors are all that the namespace has.
func slurmAncestors(env environment) (ancestors []platform.Process, parentOfTask platform.Process, visible bool) {
	task := env.get("SLURM_TASK_PID")
	p, ok := readProcess("self")
	for ok && p.PID != task {
		if p, ok = readProcess(p.Parent); ok {
			ancestors = append(ancestors, p)
		}
	}
	if ok {
		parentOfTask, visible = readProcess(p.Parent)
	}
	return ancestors, parentOfTask, visible
}

// readProcess is a variable for the tests' sake.
var readProcess = platform.ReadProcess

// pmiIsSlurms reports whether srun, and not MPICH's launcher, set PMI_RANK.
func pmiIsSlurms(env environment) bool {
	return hasSlurmStep(env) && env.get(mpich.localSize) == "" && mpich.position(env).equals(slurm.position(env))
}

func (p position) equals(q position) bool {
	return p.rank.value == q.rank.value && p.size.value == q.size.value
}

func slurmRunID(env environment) string {
	return "slurm-" + env.get("SLURM_JOB_ID") + "." + slurmStep(env).value
}

// slurmPort is the same on all nodes, and differs between neighbouring jobs and
// between the steps of one.
func slurmPort(env environment) (int, error) {
	job, err := env.first("SLURM_JOB_ID", "SLURM_JOBID").natural()
	if err != nil {
		return 0, fmt.Errorf("MASTER_PORT is not set, and %w", err)
	}
	var step int
	if s := slurmStep(env); s.isSet() {
		if step, err = s.natural(); err != nil {
			return 0, err
		}
	}
	ports, err := resolvePortRange(env)
	if err != nil {
		return 0, err
	}
	ports = cmp.Or(ports, portRange{firstSlurmPort, firstSlurmPort + slurmPorts - 1})
	const stepStride = 257 // prime, so that steps visit every port
	return ports.low + (job%ports.size()+step%ports.size()*stepStride)%ports.size(), nil
}

var (
	tasksPerNode = regexp.MustCompile(`^(\d+)(\(x\d+\))?(,\d+(\(x\d+\))?)*$`)
	// firstHosts matches the first entry of a list such as "n[001,007-015],m".
	firstHosts = regexp.MustCompile(`^((?:[\w.-]|\[\d+(?:[,-]\d+)*\])+)(?:,|$)`)
	hostRange  = regexp.MustCompile(`\[(\d+)[^\]]*\]`)
)

// slurmTasksOnFirstNode reads a list such as "2(x3),1". It returns 0 if there is none.
func slurmTasksOnFirstNode(env environment) (int, error) {
	list := env.first("SLURM_STEP_TASKS_PER_NODE")
	if !list.isSet() {
		// Several nodes hold fewer than all the tasks each, which is all that matters.
		if strings.ContainsAny(env.get("SLURM_STEP_NODELIST"), ",[") {
			return 1, nil
		}
		return 0, nil
	}
	match := tasksPerNode.FindStringSubmatch(list.value)
	if match == nil {
		return 0, fmt.Errorf("%v: want a list such as 2(x3),1", list)
	}
	return setting{list.name, match[1]}.integer(1, maxSize)
}

func slurmFirstHost(env environment) (setting, error) {
	list := env.first("SLURM_STEP_NODELIST")
	if !list.isSet() {
		return list, fmt.Errorf("neither MASTER_ADDR nor %s is set", list.name)
	}
	match := firstHosts.FindStringSubmatch(list.value)
	if match == nil {
		return list, fmt.Errorf("%v: want a list such as n[001,007-015],m", list)
	}
	return setting{list.name, hostRange.ReplaceAllString(match[1], "$1")}, nil
}
