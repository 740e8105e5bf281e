package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const modulePath = "github.com/goc10d/goc10d"

// A shell runs commands in a folder, with cgo and without the network.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func shellIn(t *testing.T, dir string) shell {
	return shell{t, dir, []string{"CGO_ENABLED=1", "GOPROXY=off", "GOWORK=off", "GOTOOLCHAIN=local"}}
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

// run returns the standard output of a command that must succeed.
func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), s.env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(s.t, err, "%v\n%s%s", cmd, out, &stderr)
	return string(out)
}

func moduleRoot(t *testing.T) string {
	t.Helper()
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	return root
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}
