package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestAFailureStopsTheOtherRanks(t *testing.T) {
	p := proctest.Start(t, script("-n 3 --grace-period 0.1", `
		[ $RANK = 1 ] && trap 'echo "out of memory" >&2; exit 7' USR1 || trap '' TERM USR1
		echo pid $$; sleep 300 & wait`))
	ranks := p.AwaitPIDs(3)
	require.NoError(t, p.Signal(syscall.SIGUSR1))

	got := p.Result()
	assert.Equal(t, 7, got.Code)
	assert.Equal(t, []string{
		"[rank 1] out of memory",
		"c10d: killed ranks 0, 2 at the end of the grace period of 100ms; lengthen it with --grace-period",
		"c10d run: rank 1 failed with exit code 7; it last said: out of memory",
	}, lines(got.Stderr))
	proctest.AwaitState(t, 'Z', ranks...)
}

func TestSignalsAreForwarded(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT} {
		name := strings.TrimPrefix(unix.SignalName(sig), "SIG")
		t.Run(name, func(t *testing.T) {
			p := proctest.Start(t, script("-n 2", `trap 'echo saved; exit' `+name+`; echo pid $$; while :; do sleep 0.05; done`))
			p.AwaitPIDs(2)
			require.NoError(t, p.Signal(sig))
			got := p.Result()
			assert.Equal(t, 128+int(sig), got.Code)
			assert.Equal(t, 2, strings.Count(got.Stdout, "saved\n"), got.Stdout)
		})
	}
}

func TestAGrandchildGetsItsGracePeriod(t *testing.T) {
	p := proctest.Start(t, script("--grace-period 5m",
		`sh -c 'trap "sleep 0.2; echo saved; exit" TERM; echo pid $$; while :; do sleep 0.05; done'; true`))
	p.AwaitPIDs(1)
	require.NoError(t, p.Signal(syscall.SIGTERM))
	assert.Contains(t, p.Result().Stdout, "[rank 0] saved\n")
}

func TestASecondInterruptKills(t *testing.T) {
	p := proctest.Start(t, script("--grace-period 1h", `trap 'echo pid $$' INT; echo pid $$; while :; do sleep 0.05; done`))
	p.AwaitPIDs(1)
	require.NoError(t, p.Signal(syscall.SIGINT))
	p.AwaitPIDs(2)
	require.NoError(t, p.Signal(syscall.SIGINT))
	assert.Equal(t, 130, p.Result().Code)
}

func TestSuspendingTheLauncherSuspendsTheRanks(t *testing.T) {
	p := proctest.Start(t, script("-n 2", `echo pid $$; exec sleep 300`))
	ranks := p.AwaitPIDs(2)
	require.NoError(t, p.Signal(syscall.SIGTSTP))
	proctest.AwaitState(t, 'T', append(ranks, p.Pid)...)
	require.NoError(t, p.Signal(syscall.SIGCONT))
	proctest.AwaitState(t, 'S', ranks...)
}

func TestNoRankOutlivesTheLauncher(t *testing.T) {
	for name, cmd := range map[string]func() *exec.Cmd{
		"child":        func() *exec.Cmd { return script("-n 2", `echo pid $$; exec sleep 300`) },
		"shell script": func() *exec.Cmd { return script("-n 2", `sleep 300 & echo pid $!; wait`) },
		"go run":       func() *exec.Cmd { return command("run -n 2 go run ./testdata/sleeper") },
	} {
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			t.Run(name+"/"+unix.SignalName(sig), func(t *testing.T) {
				p := proctest.Start(t, withEnv(cmd(), "GOTMPDIR="+t.TempDir()))
				ranks := p.AwaitPIDs(2)
				proctest.AwaitKillPipes(t, p.Pid, 2)
				require.NoError(t, p.Signal(sig))
				p.Result()
				proctest.AwaitState(t, 'Z', ranks...)
			})
		}
	}
}

func TestARanksOwnProcessGroupDoesNotOutliveTheLauncher(t *testing.T) {
	p := proctest.Start(t, script("", `timeout 300 sh -c 'echo pid $$; exec sleep 300'; true`))
	rank := p.AwaitPIDs(1)[0]
	proctest.AwaitKillPipes(t, p.Pid, 2)
	require.NoError(t, p.Signal(syscall.SIGKILL))
	proctest.AwaitState(t, 'Z', rank)
}

func TestBackgroundProcessesEndWithTheJob(t *testing.T) {
	// timeout moves to a process group of its own.
	p := proctest.Start(t, script("", `sleep 300 & echo pid $!; timeout 300 sleep 300 & echo pid $!`))
	assert.Zero(t, p.Result().Code)
	proctest.AwaitState(t, 'Z', p.AwaitPIDs(2)...)
}

func TestADaemonDoesNotHoldTheLauncher(t *testing.T) {
	p := proctest.Start(t, script("", `(setsid sh -c 'echo pid $$; exec sleep 300' &) | head -1`))
	daemon := p.AwaitPIDs(1)[0]
	defer func() { assert.NoError(t, syscall.Kill(daemon, syscall.SIGKILL)) }()
	assert.Zero(t, p.Result().Code)
}

// openTerminal returns both ends of a pseudo-terminal. What a program writes to the terminal can be read from the keyboard.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, keyboard.Close()) })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, terminal.Close()) })
	return keyboard, terminal
}

func TestRankZeroReadsTheTerminal(t *testing.T) {
	keyboard, terminal := openTerminal(t)
	cmd := script("", `read answer; echo "$answer, pid $$"; exec sleep 300`)
	cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := proctest.Start(t, cmd)
	_, err := keyboard.WriteString("yes\n")
	require.NoError(t, err)
	p.AwaitPIDs(1)
	_, err = keyboard.WriteString("\x03") // Ctrl-C
	require.NoError(t, err)

	got := p.Result()
	assert.Equal(t, 130, got.Code)
	assert.Contains(t, got.Stdout, "[rank 0] yes, pid")
}
