package rendezvous

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

// onNetwork is [withHosts] on a machine that has an address beyond loopback, 192.0.2.1, under the name node0.
func onNetwork(t *testing.T) bool {
	if !withHosts(t, "127.0.0.1 localhost\n192.0.2.1 node0\n") {
		return false
	}
	require.NoError(t, exec.CommandContext(t.Context(), "ip", "address", "add", "192.0.2.1/32", "dev", "lo").Run())
	return true
}

func TestRankZeroAsksForTheFilesSecretBeyondLoopback(t *testing.T) {
	if !onNetwork(t) {
		return
	}
	for _, host := range []string{"node0", "192.0.2.1", "0.0.0.0"} {
		home, job := newHome(t), newJob(t, 3)
		zero := planOf(t, job+"MASTER_ADDR="+host, 0)
		connect(t, zero)
		secret, err := os.ReadFile(home)
		require.NoError(t, err)
		if host == "0.0.0.0" {
			connect(t, planOf(t, job, 1)) // through loopback
		} else {
			connect(t, planOf(t, job+"MASTER_ADDR=node0", 1))
		}

		job += "MASTER_ADDR=node0;"
		otherHome := newHome(t)
		for env, want := range map[string]string{"": "replace " + otherHome, "C10D_NO_TOKEN=1": "leave out", "C10D_TOKEN=guess": "same C10D_TOKEN"} {
			_, err = planOf(t, job+env, 2).Connect(asynctest.Within(t, testTimeout))
			require.ErrorIs(t, err, store.ErrToken)
			require.ErrorIs(t, err, fault.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		connect(t, planOf(t, job+"C10D_TOKEN="+string(secret), 2))
	}
}

func TestAStoreIsOpenOnlyIfAllRanksSaySo(t *testing.T) {
	if !onNetwork(t) {
		return
	}
	home, job := newHome(t), newJob(t, 2)+"MASTER_ADDR=node0;"
	connect(t, planOf(t, job+"C10D_NO_TOKEN=1", 0))
	assert.NoFileExists(t, home)
	_, err := planOf(t, job, 1).Connect(asynctest.Within(t, testTimeout))
	require.ErrorContains(t, err, "C10D_NO_TOKEN=1")
	connect(t, planOf(t, job+"C10D_NO_TOKEN=1", 1))
}

func TestOnlyAStoreOfOursBeyondLoopbackNeedsAHome(t *testing.T) {
	if !onNetwork(t) {
		return
	}
	newHome(t)
	t.Setenv("HOME", "")
	for rank := range 2 {
		_, err := planOf(t, newJob(t, 2)+"MASTER_ADDR=node0", rank).Connect(asynctest.Within(t, testTimeout))
		require.ErrorContains(t, err, "set C10D_TOKEN")
	}
	assert.NoError(t, pairUp(t, newJob(t, 2), "RANK"))
	assert.NoError(t, pairUp(t, newJob(t, 2)+"MASTER_ADDR=node0;LOCAL_WORLD_SIZE=2", "RANK"))
	assert.NoError(t, pairUp(t, srun+"SLURM_NTASKS=2;SLURM_STEP_TASKS_PER_NODE=2;SLURM_STEP_NODELIST=node0", "SLURM_PROCID"))

	// This store stands for torchrun's, and then for that of PyTorch's rank 0.
	l, err := Listen(t.Context(), "node0", 29500, RemoteClients)
	require.NoError(t, err)
	server := store.Serve(l, store.WithoutToken())
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	const job = "MASTER_ADDR=node0;MASTER_PORT=29500;WORLD_SIZE=2;"
	assert.NoError(t, pairUp(t, job+"TORCHELASTIC_USE_AGENT_STORE=True", "RANK"))
	connect(t, planOf(t, job+"C10D_PYTORCH=2.14", 1))
}

func TestServingPyTorchBeyondLoopbackNeedsAnOpenStore(t *testing.T) {
	if !onNetwork(t) {
		return
	}
	newHome(t)
	job := newJob(t, 2) + "MASTER_ADDR=node0;C10D_PYTORCH=2.14;"
	_, err := planOf(t, job, 0).Connect(asynctest.Within(t, testTimeout))
	require.ErrorIs(t, err, ErrPythonNeedsOpenStore)
	connect(t, planOf(t, job+"C10D_NO_TOKEN=1", 0))
}
