package launcher

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

// The tests of cmd/c10d see the launcher only from outside. This one covers package supervise too.
func TestRunLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t)
	for script, want := range map[string]int{"true": 0, "exit $((3 * RANK))": 3} {
		err := Run(t.Context(), Spec{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Ranks: 2, Nodes: 1, MaxRestarts: 1})
		assert.Equal(t, want, ExitCode(err), "%v", err)
	}
}
