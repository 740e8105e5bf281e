//go:build backends

package integration_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// blocksOf returns the fenced blocks of one language in the README and the guide.
func blocksOf(t *testing.T, language string) (blocks []string) {
	for _, page := range []string{"README.md", "docs/guide.md"} {
		text, err := os.ReadFile("../../" + page)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(string(text), -1) {
			blocks = append(blocks, match[1])
		}
	}
	return blocks
}

func TestTheProgramsOfTheDocsRun(t *testing.T) {
	var output string
	for _, source := range blocksOf(t, "go") {
		if strings.HasPrefix(source, "package main") && !strings.Contains(source, "github.com/gomlx/") { // tests/gomlx runs that one
			path := filepath.Join(t.TempDir(), "main.go")
			require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
			output += succeed(t, proctest.Start(t, command(t, []string{"go", "run", path})))
		}
	}
	assert.Equal(t, "sum over 4 ranks: [4 6]\npi is about 3.14159\n", output)
}

// runElsewhere has the commands that need more than this test has, with the files that run them.
var runElsewhere = map[string]string{
	`^make setup test`:                 ".ci/run",
	`^sudo apt-get install libfabric1`: "scripts/install-libfabric.sh",
	`^go (mod init|get|install) `:      "tests/install/install_linux_test.go",
	`go -C examples/gomlx run \.`:      "examples/gomlx/main_test.go",
	`^go -C examples/farm |^curl `:     "examples/farm/main_test.go",
}

func TestTheCommandsOfTheDocsRun(t *testing.T) {
	proctest.Need(t, backendError("fabric"), "")
	t.Setenv("PATH", filepath.Dir(buildProgram(t, "cmd/c10d", ""))+":"+os.Getenv("PATH"))
	plain, elastic := filepath.Dir(buildProgram(t, "examples/train", "")), t.TempDir()
	briefly := "#!/bin/sh\nexec " + buildProgram(t, "examples/elastic", "") + " -epochs=2 -pause=0\n"
	require.NoError(t, os.WriteFile(filepath.Join(elastic, "train"), []byte(briefly), 0o700))
	succeed(t, proctest.Start(t, command(t, []string{buildProgram(t, "examples/gpt", ""), "-steps=1", "-sample=1", "-checkpoint", plain + "/run"})))
	start := func(dir string, argv ...string) *proctest.Process {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir = dir
		return proctest.Start(t, cmd)
	}
	hosts := newNetwork(t, 2)
	var nodes []*proctest.Process
lines:
	for line := range strings.Lines(strings.Join(blocksOf(t, "sh"), "")) {
		for pattern, file := range runElsewhere {
			if regexp.MustCompile(pattern).MatchString(line) {
				assert.FileExists(t, "../../"+file)
				continue lines
			}
		}
		switch node := len(nodes); {
		case line == "\n":
		case strings.Contains(line, "--nnodes 2"):
			nodes = append(nodes, start(plain, hosts[node].Enter(append(asDebianNames(t)(node, hosts), "sh", "-c", line)...)...))
		case strings.Contains(line, "--min-ranks"):
			succeed(t, start(elastic, "sh", "-c", line))
		case strings.HasPrefix(line, "c10d "):
			succeed(t, start(plain, "sh", "-c", line))
		default:
			succeed(t, start("../..", "sh", "-c", line))
		}
	}
	require.Len(t, nodes, 2)
	assert.Contains(t, succeed(t, nodes[0]), "8 rank(s)")
	succeed(t, nodes[1])
}
