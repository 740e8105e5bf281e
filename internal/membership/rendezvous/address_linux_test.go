package rendezvous

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/asynctest"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// hostsVariable gives the isolated process the file that it sees as /etc/hosts.
const hostsVariable = "GOC10D_TEST_HOSTS"

// withHosts runs the test again in namespaces that have only loopback, and lines as /etc/hosts.
// It reports whether this process is the one in them.
func withHosts(t *testing.T, lines string) bool {
	if os.Getenv(hostsVariable) != "" {
		return true
	}
	const script = `ip link set lo up && ip address add fe80::1/64 dev lo && mount --bind "$0" /etc/hosts && exec "$@"`
	hosts := filepath.Join(t.TempDir(), "hosts")
	require.NoError(t, os.WriteFile(hosts, []byte(lines), 0o600))
	isolate := []string{"--map-root-user", "--mount", "--net", "sh", "-c", script, hosts}
	refusal, refused := exec.CommandContext(t.Context(), "unshare", append(isolate, "true")...).CombinedOutput()
	proctest.Need(t, refused, "cannot make namespaces with a hosts file of their own: "+string(refusal))
	cmd := exec.CommandContext(asynctest.Within(t, 2*testTimeout), "unshare", append(isolate, os.Args[0], "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), hostsVariable+"="+hosts, "XDG_CONFIG_HOME="+t.TempDir())
	output, err := cmd.CombinedOutput()
	assert.NoError(t, err, "%s", output)
	return false
}

// pairUp has two ranks find each other, with the given variables and that of their rank.
func pairUp(t *testing.T, env, rankVariable string) error {
	ctx := asynctest.Within(t, testTimeout)
	return errors.Join(asynctest.Together(2, func(rank int) error {
		p, err := Resolve(Request{Getenv: variables(fmt.Sprint(env, ";", rankVariable, "=", rank))})
		if err != nil {
			return err
		}
		return run(ctx, p, 0)
	})...)
}

func TestEveryNameInTheHostsFileWorks(t *testing.T) {
	if !withHosts(t, "127.0.0.2 482915730264 7 1.2 GPU-Node07 pod.example _a+b=c~ -edge Ünit\nfe80::1%lo linked\n") {
		return
	}
	for _, host := range []string{
		"482915730264", "7", "1.2", "gpu-node07", "GPU-NODE07", "pod.example.", "_a+b=c~", "-edge", "Ünit",
		"linked", "fe80::1%lo", "[fe80::1%lo]",
	} {
		assert.NoError(t, pairUp(t, newJob(t, 2)+"MASTER_ADDR="+host, "RANK"), host)
	}
	for _, list := range []string{"Gpu-Node[07-09],m", "48291573026[4-5]"} {
		step := srun + "SLURM_NTASKS=2;SLURM_STEP_TASKS_PER_NODE=2;SLURM_STEP_NODELIST=" + list
		assert.NoError(t, pairUp(t, step, "SLURM_PROCID"), list)
	}
}

func TestAllRanksLookUpANameUntilItResolves(t *testing.T) {
	if !withHosts(t, "127.0.0.1 localhost\n") {
		return
	}
	job := newJob(t, 2) + "MASTER_ADDR=late"
	paired := background(func() error { return pairUp(t, job, "RANK") })
	for rank := range 2 {
		_, err := planOf(t, job, rank).Connect(asynctest.Within(t, brief))
		require.ErrorContains(t, err, "lookup late")
	}
	require.Empty(t, paired)
	require.NoError(t, os.WriteFile(os.Getenv(hostsVariable), []byte("127.0.0.2 late\n"), 0o600))
	assert.NoError(t, <-paired)
}

// The name's first address is silent, and its second refuses because rank 0 is late.
func TestAHostThatAnswersOnOneOfItsAddressesIsNotSilent(t *testing.T) {
	if !withHosts(t, "2001:db8::9 node0\n192.0.2.1 node0\n") {
		return
	}
	for _, line := range []string{"link add eth0 up type bridge", "address add 2001:db8::1/64 dev eth0 nodad", "address add 192.0.2.1/24 dev eth0"} {
		require.NoError(t, exec.CommandContext(t.Context(), "ip", strings.Fields(line)...).Run(), line)
	}
	plan := resolve(t, Request{HostTimeout: time.Second},
		"OMPI_COMM_WORLD_RANK=1;OMPI_COMM_WORLD_SIZE=2;OMPI_COMM_WORLD_LOCAL_SIZE=1;MASTER_ADDR=node0;MASTER_PORT=29500")
	_, err := plan.Connect(asynctest.Within(t, 3*time.Second))
	assert.ErrorContains(t, err, "rank 0 never arrived")
}
