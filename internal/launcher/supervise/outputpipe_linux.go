package supervise

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An outputPipe is a pipe whose contents go to a lineWriter.
type outputPipe struct {
	in, out *os.File
	lines   *lineWriter
	stopped chan struct{}
}

func newOutputPipe(lines *lineWriter) (*outputPipe, error) {
	out, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	r := &outputPipe{in: in, out: out, lines: lines, stopped: make(chan struct{})}
	go func() {
		defer close(r.stopped)
		_, _ = io.Copy(lines, out) // until finish interrupts it
	}()
	return r, nil
}

// finish forwards what the pipe holds and closes it. It does not wait for the end
// of the file, which a daemon that a rank started could put off for ever.
func (r *outputPipe) finish() {
	_ = r.out.SetReadDeadline(time.Now())
	<-r.stopped
	_ = r.out.SetReadDeadline(time.Time{})
	if held, err := unix.IoctlGetUint32(int(r.in.Fd()), unix.TIOCINQ); err == nil {
		_, _ = io.CopyN(r.lines, r.out, int64(held))
	}
	r.lines.endLine()
	_, _ = r.in.Close(), r.out.Close()
}
