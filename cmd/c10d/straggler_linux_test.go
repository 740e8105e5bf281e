//go:build !goc10d_posix

package main

import (
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

// stragglerFinding also matches ranks that do not answer, since then naming nobody would prove nothing.
var stragglerFinding = regexp.MustCompile(`the straggler is world rank \d+|about as slow.*|"stragglers":\[.*?]|\b(silent|unreachable|gone)\b`)

func TestTraceAndTopNameTheSlowedRank(t *testing.T) {
	const nobody = -1
	for _, test := range []struct {
		training     string
		slowed, want int
	}{
		{"ddp", nobody, nobody}, {"ddp", 2, 2}, {"ddp-late", 1, nobody},
		{"fsdp", nobody, nobody}, {"fsdp", 1, 1},
		{"1f1b", nobody, nobody}, {"1f1b", 0, 0}, {"1f1b", 1, 1}, {"1f1b", 2, 2}, {"1f1b", 3, 3},
		{"gpipe", 2, 2},
		{"mesh", 3, 3}, // which is rank 1 in both of its groups
	} {
		t.Run(fmt.Sprint(test.training, " ", test.slowed), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			job := proctest.Start(t, withEnv(command("run -n 4", slowed, test.training, strconv.Itoa(test.slowed)), "C10D_TRACE_DIR="+dir))
			job.AwaitPIDs(4)

			var line []string
			list := `"stragglers":[]`
			if test.want != nobody {
				line, list = []string{fmt.Sprint("the straggler is world rank ", test.want)}, fmt.Sprintf(`"stragglers":[%d]`, test.want)
			}
			// A loaded machine can really slow a rank for a while. The job goes on, so that evens out, and a wrong analysis stays wrong.
			expect := func(want []string, args, last string) {
				require.EventuallyWithT(t, func(c *assert.CollectT) {
					got, err := command(args, last).CombinedOutput()
					require.NoError(c, err, "%s", got)
					if !assert.Equal(c, want, stragglerFinding.FindAllString(string(got), -1), "%s", got) {
						assert.NoError(c, job.Signal(syscall.SIGUSR1)) // for newer flight records
					}
				}, proctest.Timeout, 200*time.Millisecond, args)
			}
			expect(line, "trace", dir)
			expect(line, "top --once --interval 100ms", strconv.Itoa(job.Pid))
			expect([]string{list}, "top --json --interval 100ms", strconv.Itoa(job.Pid))

			require.NoError(t, job.Signal(syscall.SIGTERM))
			job.Result()
		})
	}
}
