package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLearnsTheDigitsAndResumes(t *testing.T) {
	program := filepath.Join(t.TempDir(), "gomlx")
	built, err := exec.CommandContext(t.Context(), "go", "build", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", built)
	run := func(args ...string) (output, result string) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(cmd.Environ(), "GOMAXPROCS=1") // as the launcher sets where the ranks fill the cores
		// This is a laptop that has no plug-in of XLA, and may download none.
		cmd.Env = append(cmd.Env, "GOMLX_BACKEND=", "CUDA_VISIBLE_DEVICES=", "GOMLX_NO_AUTO_INSTALL=1", "PJRT_PLUGIN_LIBRARY_PATH="+t.TempDir())
		printed, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", printed)
		_, result, _ = strings.Cut(string(printed), "test loss ")
		return string(printed), result
	}

	output, want := run()
	assert.Contains(t, output, "299 of 300", "the progress bar")
	assert.NotContains(t, output, "[rank 1]", "only rank 0 has a progress bar")
	assert.Regexp(t, `\n[1-9]\d* tokens a second\n`, output)
	var loss, accuracy float64
	_, err = fmt.Sscanf(want, "%f, accuracy %f\n", &loss, &accuracy)
	require.NoError(t, err, output)
	assert.GreaterOrEqual(t, accuracy, 0.9)

	dir := t.TempDir()
	run("-dir", dir, "-steps", "130")
	output, got := run("-dir", dir)
	assert.Contains(t, output, "2 ranks start at step 130\n")
	assert.Equal(t, want, got)
}
