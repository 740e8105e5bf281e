package main

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLearnsTheDigits(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	require.NoError(t, err, "%s", output)
	var accuracy float64
	_, err = fmt.Sscanf(string(output), "test accuracy %f\n", &accuracy)
	require.NoError(t, err, "%s", output)
	require.GreaterOrEqual(t, accuracy, 0.9)
}
