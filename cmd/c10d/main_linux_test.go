package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

var program, faulty, slowed, watched string

const tick = 10 * time.Millisecond

func TestMain(m *testing.M) {
	proctest.Main(m, map[string]*string{".": &program, "./testdata/faulty": &faulty, "./testdata/slowed": &slowed, "./testdata/watched": &watched})
}

// command returns c10d with the words of args, and then each of rest, as its arguments.
func command(args string, rest ...string) *exec.Cmd {
	return exec.Command(program, slices.Concat(strings.Fields(args), rest)...)
}

// script returns c10d run with a shell script as the program.
func script(flags, text string) *exec.Cmd { return command("run "+flags+" sh -c", text) }

func withEnv(cmd *exec.Cmd, variables ...string) *exec.Cmd {
	cmd.Env = append(os.Environ(), variables...)
	return cmd
}

func lines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }
