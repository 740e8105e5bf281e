//go:build interop

package interop

import (
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func freePort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func TestTorchrun(t *testing.T) {
	worker := filepath.Join(t.TempDir(), "worker")
	require.NoError(t, command(t.Context(), t, "go", "build", "-o", worker, "./testdata/worker").Run())

	const ranks = 3
	for name, c := range map[string]struct{ standalone, crash, ownStore bool }{
		"static":                {},
		"static, restarted":     {crash: true},
		"standalone":            {standalone: true},
		"standalone, restarted": {standalone: true, crash: true},
		"rank 0 serves":         {standalone: true, crash: true, ownStore: true},
	} {
		t.Run(name, func(t *testing.T) {
			args := []string{"--no-python", fmt.Sprint("--nproc-per-node=", ranks), "--local-addr=127.0.0.1"}
			if c.standalone {
				args = append(args, "--standalone")
			} else {
				args = append(args, "--master-addr=127.0.0.1", "--master-port="+freePort(t))
			}
			summed := []int{0} // the attempts that get as far as the sum
			if c.crash {
				args, summed = append(args, "--max-restarts=2", worker, "-crash"), []int{0, 2}
			} else {
				args = append(args, worker)
			}
			if c.ownStore {
				t.Setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
			}
			t.Setenv("TMPDIR", t.TempDir()) // for torchrun's logs

			output, err := command(testContext(t), t, "torchrun", args...).Output()
			require.NoError(t, err)
			var want []string
			for _, attempt := range summed {
				for rank := range ranks {
					want = append(want, fmt.Sprintf("attempt %d: rank %d of 3 has 6", attempt, rank))
				}
			}
			assert.ElementsMatch(t, want, strings.Split(strings.TrimSpace(string(output)), "\n"))
		})
	}
}
