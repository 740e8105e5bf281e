package rendezvous

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/platform"
)

type fakeProcess struct {
	pid         int
	title       string
	interactive bool
}

// useAncestry makes each process the parent of the next, and the last this one.
func useAncestry(t *testing.T, processes []fakeProcess) {
	known, parent := map[string]platform.Process{}, "0"
	for _, fake := range processes {
		name, _, _ := strings.Cut(fake.title, ":")
		p := platform.Process{PID: fmt.Sprint(fake.pid), Parent: parent, Name: name, Title: fake.title, Interactive: fake.interactive}
		known[p.PID], known["self"], parent = p, p, p.PID
	}
	readProcess = func(pid string) (platform.Process, bool) {
		p, ok := known[pid]
		return p, ok
	}
	t.Cleanup(func() { readProcess = platform.ReadProcess })
}

func TestInheritedVariablesOfSlurmMakeNoRank(t *testing.T) {
	const (
		task = 20
		step = srun + "SLURM_PROCID=0;SLURM_TASK_PID=20;"
		pty  = step + "SLURM_PTY_PORT=40001;"
	)
	var (
		stepd      = fakeProcess{10, "slurmstepd: [4100.0]", false}
		batchStepd = fakeProcess{10, "slurmstepd: [4101.batch]", false}
		shell      = fakeProcess{task, "bash", true}
		script     = fakeProcess{task, "sh", false}
		self       = fakeProcess{40, "train", false}
	)
	for name, c := range map[string]struct {
		env      string
		ancestry []fakeProcess
		rank     bool
	}{
		"typed at the prompt":      {pty, []fakeProcess{stepd, shell, self}, false},
		"typed, with srun's PMI":   {pty + "PMI_RANK=0;PMI_SIZE=7", []fakeProcess{stepd, shell, self}, false},
		"typed, slurmstepd hidden": {pty, []fakeProcess{shell, self}, false},
		"shell below the task":     {pty, []fakeProcess{stepd, script, {30, "bash", true}, self}, false},
		"shell in a PID namespace": {pty, []fakeProcess{{1, "bash", true}, self}, false},
		"variables copied":         {pty, []fakeProcess{{10, "sshd", false}, script, self}, false},
		"sbatch from a step":       {step, []fakeProcess{batchStepd, script, self}, false},

		"the task itself":         {pty, []fakeProcess{stepd, {task, "train", true}}, true},
		"a wrapper":               {pty, []fakeProcess{stepd, script, self}, true},
		"a shell above the task":  {pty, []fakeProcess{{5, "bash", true}, stepd, script, self}, true},
		"task in a PID namespace": {pty, []fakeProcess{{1, "sh", false}, self}, true},
		"none visible":            {pty, nil, true},
		"torchrun at the prompt":  {pty + plain, []fakeProcess{stepd, shell, self}, true},
		"mpirun at the prompt":    {pty + mpirun, []fakeProcess{stepd, shell, self}, true},
	} {
		t.Run(name, func(t *testing.T) {
			useAncestry(t, c.ancestry)
			assert.Equal(t, c.rank, Launched(variables(c.env)))
			if _, err := Resolve(Request{Getenv: variables(c.env)}); c.rank {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, "a batch script or a shell from salloc or srun --pty is no rank")
			}
		})
	}
}
