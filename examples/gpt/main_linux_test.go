package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

var program string

func TestMain(m *testing.M) { proctest.Main(m, map[string]*string{".": &program}) }

func gpt(t *testing.T, flags string) proctest.Result {
	return proctest.Run(t, exec.Command(program, strings.Fields("-width 16 -length 12 -steps 12 -sample 5 "+flags)...))
}

var progress = regexp.MustCompile(`loss (\S+)  gradient norm (\S+)`)

// curve returns the loss and the norm of each step.
func curve(t *testing.T, flags string) (numbers []float64) {
	got := gpt(t, flags)
	require.Zero(t, got.Code, got.Stderr)
	require.Contains(t, got.Stdout, "a sample:\n")
	for _, match := range progress.FindAllStringSubmatch(got.Stdout, -1) {
		for _, text := range match[1:] {
			number, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err)
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func TestEveryLayoutFollowsOneProcess(t *testing.T) {
	want := curve(t, "-shards 1")
	require.Len(t, want, 24)
	assert.Less(t, want[22], want[0]-0.1)
	for _, layout := range []string{
		"-replicas 4 -shards 1", "-shards 4", "-stages 4 -shards 1", "-replicas 2 -shards 2", "-stages 2 -shards 2", "-stages 2 -replicas 2 -shards 1",
		"-stages 2 -shards 2 -nosync",
	} {
		assert.InDeltaSlice(t, want, curve(t, layout), 2e-4, layout)
	}
	for _, layout := range []string{"-shards 3", "-stages 3 -shards 1", "-replicas 3 -shards 1"} {
		dir := " -checkpoint " + t.TempDir()
		resumed := append(curve(t, "-stages 2 -shards 2 -steps 5"+dir), curve(t, layout+dir)...)
		require.Len(t, resumed, len(want))
		assert.InDeltaSlice(t, want, resumed, 2e-4, layout)
		assert.Contains(t, gpt(t, "-blocks 1"+dir).Stderr, "is from another -blocks")
	}
}

func TestEachSettingChangesTheCurveALittleAndResumesExactly(t *testing.T) {
	const layout = "-stages 2 -replicas 2 -shards 2 -batch 16 "
	plain := curve(t, layout)
	for _, flags := range []string{"-bf16", "-int8", "-embedding-lr 0.004", "-every 3", "-every 3 -diloco -int8 -bf16 -nosync"} {
		got, dir := curve(t, layout+flags), " -checkpoint "+t.TempDir()
		assert.NotEqual(t, plain, got, flags)
		assert.InDelta(t, plain[22], got[22], 0.1, flags)
		assert.Equal(t, got, append(curve(t, layout+flags+" -steps 5"+dir), curve(t, layout+flags+dir)...), flags)
	}
}

func TestTensorPartsFollowOneProcess(t *testing.T) {
	const fourHeads = "-width 64 -blocks 1 -batch 16 -length 6 "
	want, dir := curve(t, fourHeads+"-shards 1"), " -checkpoint "+t.TempDir()
	var resumed []float64
	for _, layout := range []string{
		"-stages 2 -replicas 2 -shards 2 -tensor 2 -steps 4", "-shards 1 -tensor 4 -steps 7", "-shards 2 -steps 9", "-shards 2 -tensor 2",
	} {
		resumed = append(resumed, curve(t, fourHeads+layout+dir)...)
	}
	require.Len(t, resumed, 24)
	assert.InDeltaSlice(t, want, resumed, 2e-4)
}

func TestATextGivesTheSameHoweverItWasSaved(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "text")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return "-text " + path
	}
	verse := strings.Repeat("größer als\nalles\n", 9)
	assert.Equal(t, curve(t, file(verse)), curve(t, file("\uFEFF"+strings.ReplaceAll(verse, "\n", "\r\n"))))
	for flags, want := range map[string]string{
		file("\xff\xfeg\x00"): "not text in UTF-8", file("short"): "has 5 characters", "-text missing": "no such file",
		"-width 20": "multiple of 16", "-stages 7": "too few for -stages 7", "-shards 5": "multiple of 5", "-steps 0": "from 1 to",
		"-width 48 -tensor 2": "3 head(s), which -tensor 2 does not divide",
	} {
		got := gpt(t, flags)
		assert.NotZero(t, got.Code)
		assert.Contains(t, got.Stderr, want)
	}
}
