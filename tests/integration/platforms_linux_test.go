//go:build backends

package integration_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// The tag backends turns the tests from the built-in backends to those that need a library.
func init() {
	platforms = []platform{
		debianFabric.onOneHost().on(1, 2, 3, 7),
		condaFabric.onOneHost().on(2, 6).briefly(),
		debianFabric.onHosts("auto-fabric", "auto", inPairs).on(4).briefly(),
		gloo.on(1, 2, 3),
		openMPI4.platform("mpi").on(1, 2),
		openMPI5.platform("mpi").on(2).briefly(),
		mpich5.platform("mpi").on(3),
		overGloo("auto-pairs", "auto", inPairs).on(4),
		overGloo("auto-uneven", "auto", firstAlone).on(4).briefly(),
		overGloo("auto-apart", "auto", allApart).on(2).briefly(),
		autoOverMPI.on(3).briefly(),
		openMPI4.platform("auto").on(2).briefly(),
	}
}

var (
	gloo = platform{name: "gloo", backend: "gloo", killable: true, launch: func(t *testing.T, n int, argv []string) []*exec.Cmd {
		proctest.Need(t, glooError(), "")
		return onThisHost(t, n, argv)
	}}
	autoOverMPI = platform{name: "auto-mpich5-hosts", backend: "auto", launch: mpichAcrossHosts, suite: anyOrder}

	anyOrder = c10dtest.Suite{AnyOrder: true}
)

func (p platform) on(sizes ...int) platform {
	p.sizes = sizes
	return p
}

func (p platform) briefly() platform {
	p.brief = true
	return p
}

func named(names ...string) func(platform) bool {
	return func(p platform) bool { return slices.Contains(names, p.name) }
}

func glooError() error { return backendError("gloo") }

func backendError(name string) error {
	infos := c10d.Backends()
	return infos[slices.IndexFunc(infos, func(info c10d.BackendInfo) bool { return info.Name == name })].Err
}

// withoutFabric makes a rank find no libfabric, which auto would prefer to Gloo.
const withoutFabric = "C10D_FABRIC_LIBRARY=/nonexistent/libfabric.so.1"

// overGloo is a backend on hosts that have Gloo, and neither libfabric nor an MPI launcher.
func overGloo(name, backend string, l layout) platform {
	launch := func(t *testing.T, n int, argv []string) []*exec.Cmd {
		proctest.Need(t, glooError(), "")
		return l.start(t, n, slices.Concat([]string{"env", withoutFabric}, argv))
	}
	return platform{name: name, backend: backend, launch: launch, killable: true, suite: anyOrder}
}

// libfabric is one of those that scripts/install-libfabric.sh installs.
type libfabric struct{ name, file string }

var (
	debianFabric = libfabric{"fabric", "libfabric.so.1"}
	condaFabric  = libfabric{"fabric-conda", filepath.Join(toolFolder("libfabric2"), "lib", "libfabric.so.1")}
)

// buildWithoutGloo builds these tests again, as a plain go build would.
var buildWithoutGloo = sync.OnceValues(func() (string, error) {
	binary, err := filepath.Abs("../../build/integration-without-gloo.test")
	if err != nil {
		return "", err
	}
	if output, err := exec.Command("go", "test", "-c", "-vet=off", "-buildvcs=false", "-tags=backends", "-o", binary).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return binary, nil
})

// rank turns the command line of a rank into one that has this library, and no Gloo to bring in another libibverbs.
func (f libfabric) rank(t *testing.T, argv []string) []string {
	binary, err := buildWithoutGloo()
	require.NoError(t, err)
	if filepath.IsAbs(f.file) {
		_, err = os.Stat(f.file)
	} else {
		err = backendError("fabric")
	}
	proctest.Need(t, err, "run scripts/install-libfabric.sh")
	return slices.Concat([]string{"env", "C10D_FABRIC_LIBRARY=" + f.file, binary}, argv[1:])
}

func (f libfabric) onOneHost() platform {
	return platform{name: f.name, backend: "fabric", killable: true, launch: func(t *testing.T, n int, argv []string) []*exec.Cmd {
		return onThisHost(t, n, f.rank(t, argv))
	}}
}

func (f libfabric) onHosts(name, backend string, l layout) platform {
	launch := func(t *testing.T, n int, argv []string) []*exec.Cmd { return l.start(t, n, f.rank(t, argv)) }
	return platform{name: name, backend: backend, launch: launch, killable: true, suite: anyOrder}
}

// mpiLibrary is one of those that scripts/install-mpi.sh installs.
type mpiLibrary struct {
	name, prefix, launcher string
	flags                  []string
}

var (
	openMPIFlags = []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"}

	openMPI4 = mpiLibrary{"openmpi4", "/usr", "mpirun.openmpi", openMPIFlags}
	openMPI5 = mpiLibrary{"openmpi5", toolFolder("openmpi5"), "mpirun", openMPIFlags}
	mpich5   = mpiLibrary{"mpich5", toolFolder("mpich5"), "mpirun", nil}

	mpiLibraries = []mpiLibrary{openMPI4, openMPI5, mpich5}
)

func toolFolder(name string) string {
	cache, _ := os.UserCacheDir() // without one, nothing is found there
	return filepath.Join(cache, "goc10d", name)
}

// mpirun returns the command line that runs argv as n ranks.
func (m mpiLibrary) mpirun(t *testing.T, n int, argv ...string) []string {
	launcher, err := exec.LookPath(filepath.Join(m.prefix, "bin", m.launcher))
	proctest.Need(t, err, "run scripts/install-mpi.sh")
	return slices.Concat([]string{launcher}, m.flags, []string{"-n", fmt.Sprint(n)}, argv)
}

// env is for the launcher. Gloo would load the system's libibverbs, which is too old for conda's MPI.
func (m mpiLibrary) env(t *testing.T) []string {
	env := []string{"TMPDIR=" + shortTempDir(t)}
	if glooError() == nil && m.prefix != "/usr" {
		env = append(env, "LD_LIBRARY_PATH="+filepath.Join(m.prefix, "lib"))
	}
	return env
}

// shortTempDir leaves room for the names of Unix sockets, unlike t.TempDir.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "mpi")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// platform runs a backend under mpirun, on a host with nothing but loopback and with no MASTER_ADDR.
func (m mpiLibrary) platform(backend string) platform {
	launch := func(t *testing.T, n int, argv []string) []*exec.Cmd {
		return []*exec.Cmd{rankCommand(t, newHost(t).Enter(m.mpirun(t, n, argv...)...), m.env(t)...)}
	}
	return platform{name: backend + "-" + m.name, backend: backend, launch: launch, suite: c10dtest.Suite{AnyOrder: backend == "mpi"}}
}

// mpichAcrossHosts deals the ranks out in pairs to two hosts, which mpirun reaches by a stand-in for rsh.
func mpichAcrossHosts(t *testing.T, n int, argv []string) []*exec.Cmd {
	hosts, rsh := newNetwork(t, 2), filepath.Join(t.TempDir(), "rsh")
	script := fmt.Sprintf("#!/bin/sh\nshift\nexec %s sh -c \"$*\"\n",
		strings.Join(hosts[1].Enter("unshare", "--uts", "sh", "-c", `'hostname second && exec "$@"'`, "sh"), " "))
	require.NoError(t, os.WriteFile(rsh, []byte(script), 0o700))
	flags := []string{"-launcher", "rsh", "-launcher-exec", rsh, "-iface", "eth0", "-hosts", hosts[0].IPv4 + ":2," + hosts[1].IPv4 + ":2"}
	mpirun := mpich5.mpirun(t, n, append(flags, argv...)...)
	return []*exec.Cmd{rankCommand(t, hosts[0].Enter(mpirun...), append(mpich5.env(t), "UCX_TLS=self,tcp")...)}
}
