package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// program is the example, built as a user would build it.
var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "train")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program = filepath.Join(dir, "train")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		log.Panicf("go build: %v\n%s", err, out)
	}
	m.Run()
}

type outcome struct {
	stdout, stderr string
	code           int
}

func run(t *testing.T, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // the exit code tells
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed returns the output of a run that must end well.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	got := run(t, args...)
	require.Zero(t, got.code, got.stderr)
	require.Empty(t, got.stderr)
	return got.stdout
}

// number returns the number that pattern captures in output.
func number(t *testing.T, pattern, output string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(output)
	require.NotNil(t, match, output)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return value
}

func accuracy(t *testing.T, output string) float64 {
	t.Helper()
	return number(t, `\ntest accuracy ([01]\.\d{3})\n$`, output)
}

func TestLearnsTheDigitsAlikeOnAnyNumberOfRanks(t *testing.T) {
	var losses []float64
	for ranks, args := range map[int][]string{1: {"-n", "1"}, 2: nil, 3: {"-n", "3"}, 4: {"-n", "4"}} {
		output := succeed(t, args...)
		assert.Contains(t, output, fmt.Sprintf("355 to test on, %d rank(s)", ranks))
		assert.NotContains(t, output, "\r", "a pipe gets plain lines")
		assert.GreaterOrEqual(t, accuracy(t, output), 0.95, "%d ranks", ranks)
		losses = append(losses, number(t, `epoch  2/30  loss (\S+)`, output))
	}
	// Ranks that trained alone on their own rows would be far apart by now.
	assert.InDelta(t, slices.Min(losses), slices.Max(losses), 1e-3)
}

func TestTheSeedDecidesTheResult(t *testing.T) {
	withSeed := func(seed string) string {
		output := succeed(t, "-epochs", "2", "-seed", seed)
		return regexp.MustCompile(`[\d.]+s\n`).ReplaceAllString(output, "\n")
	}
	first := withSeed("7")
	assert.Equal(t, 2, strings.Count(first, "epoch "))
	assert.Equal(t, first, withSeed("7"))
	assert.NotEqual(t, first, withSeed("-7"))
}

// tinyData has fewer rows than a batch, and fewer test rows than there are ranks.
func tinyData(t *testing.T) string {
	dir := t.TempDir()
	for _, part := range []string{"train", "t10k"} {
		images := []byte{0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 255, 0, 0, 255}
		labels := []byte{0, 0, 8, 1, 0, 0, 0, 2, 0, 1}
		require.NoError(t, os.WriteFile(filepath.Join(dir, part+"-images-idx3-ubyte"), images, 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, part+"-labels-idx1-ubyte"), labels, 0o600))
	}
	return dir
}

func TestLearnsFromIDXFiles(t *testing.T) {
	assert.Equal(t, 1.0, accuracy(t, succeed(t, "-n", "5", "-data", tinyData(t))))
}

func TestBadInputGetsOneLine(t *testing.T) {
	cutOff := filepath.Join(tinyData(t), "t10k-images-idx3-ubyte")
	require.NoError(t, os.Truncate(cutOff, 18))
	empty := t.TempDir()

	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"-n", "0"}, 2, "-n: want a whole number from 1 to 48"},
		{[]string{"-n", "49"}, 2, "-n: want a whole number from 1 to 48"},
		{[]string{"-epochs", "many"}, 2, `"many" for flag -epochs`},
		{[]string{"-seed", "1.5"}, 2, `"1.5" for flag -seed`},
		{[]string{"-data", ""}, 2, "-data: want a directory"},
		{[]string{"-optimizer", "lbfgs"}, 2, "-optimizer: want adam or sgd"},
		{[]string{"-checkpoint", ""}, 2, "-checkpoint: want a file"},
		{[]string{"-ranks", "2"}, 2, "not defined: -ranks"},
		{[]string{"4"}, 2, `unexpected argument "4"`},
		{[]string{"-n", "4", "-data", empty}, 1, filepath.Join(empty, "train-images-idx3-ubyte") + ": no such file"},
		{[]string{"-n", "4", "-data", filepath.Dir(cutOff)}, 1, cutOff + ": the file is cut off"},
	} {
		got := run(t, c.args...)
		assert.Equal(t, c.code, got.code, c.args)
		assert.Contains(t, got.stderr, c.want)
		assert.Equal(t, 1, strings.Count(got.stderr, "\n"), got.stderr)
		assert.Empty(t, got.stdout)
	}
}

func TestHelp(t *testing.T) {
	assert.Contains(t, succeed(t, "-help"), "-data directory")
}
