package rendezvous

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	// SLURM numbers its own steps, such as the batch script and the shell of
	// salloc, from here up.
	firstSpecialStep = 0xfffffff0
	// Derived ports lie above Linux's ephemeral range.
	firstSlurmPort = 61440
	slurmPorts     = 4096
)

func slurmStep(env environment) setting { return env.first("SLURM_STEP_ID", "SLURM_STEPID") }

// inSlurmStep tells a task of srun from a batch script, which has SLURM_PROCID too.
func inSlurmStep(env environment) bool {
	step := slurmStep(env)
	if id, err := strconv.ParseInt(step.value, 10, 64); err == nil && (id < 0 || id >= firstSpecialStep) {
		return false
	}
	return step.isSet() || env.get("SLURM_STEP_NODELIST") != ""
}

// pmiIsSlurms reports whether srun, and not MPICH's launcher, set PMI_RANK.
func pmiIsSlurms(env environment) bool {
	return inSlurmStep(env) && env.get(mpich.localSize) == "" && mpich.position(env).equals(slurm.position(env))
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
	const stepStride = 257 // odd, so that steps visit every port
	return firstSlurmPort + (job%slurmPorts+step%slurmPorts*stepStride)%slurmPorts, nil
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
