//go:build xla

package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This test runs through scripts/xla-shim.sh.
func TestXLAStartsARankForEachGPU(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "go", "run", ".", "-steps", "10")
	cmd.Env = append(cmd.Environ(), "GOMLX_BACKEND=", "GOMLX_NO_AUTO_INSTALL=1", "GPU_DOUBLES_DEVICES=3")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, `(?s)3 ranks start at step 0\nbackend: xla:cuda .*\n[1-9]\d* tokens a second\n`, string(output))
}
