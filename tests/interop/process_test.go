//go:build interop

package interop

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const testTimeout = 5 * time.Minute

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

// command logs its standard error, and ends on a signal that lets torchrun stop its workers.
func command(ctx context.Context, t *testing.T, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = t.Output()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = time.Minute
	return cmd
}

// peer is a running Python script.
type peer struct {
	// ctx also ends when the peer fails, so that nothing waits for it in vain.
	ctx    context.Context
	stdout *bufio.Reader
	// finish closes the peer's input and waits for it to exit.
	finish  func() error
	process *os.Process
}

func startPeer(t *testing.T, args ...string) peer {
	return startPython(t, "python", append([]string{"peer.py"}, args...)...)
}

func startPython(t *testing.T, python string, args ...string) peer {
	ctx, cancel := context.WithCancel(testContext(t))
	cmd := command(ctx, t, python, args...)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start(), "run.sh puts PyTorch on PATH")

	wait := sync.OnceValue(cmd.Wait)
	go func() {
		if wait() != nil {
			cancel()
		}
	}()
	t.Cleanup(func() {
		cancel()
		_ = wait()
	})
	return peer{ctx, bufio.NewReader(stdout), func() error {
		_ = stdin.Close() // already closed if the peer has exited
		return wait()
	}, cmd.Process}
}
