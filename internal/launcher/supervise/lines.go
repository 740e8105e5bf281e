package supervise

import (
	"bytes"
	"io"
	"strings"
	"sync"
)

const (
	maxLineBytes     = 1 << 20 // a longer line is broken, to bound our memory
	maxLastLineBytes = 1 << 10
)

// outputLock keeps lines whole. It spans both streams, as they are often one file.
var outputLock sync.Mutex

type lockedWriter struct{ out io.Writer }

func (w lockedWriter) Write(lines []byte) (int, error) {
	outputLock.Lock()
	defer outputLock.Unlock()
	return w.out.Write(lines)
}

// A lineWriter passes on whole lines, each behind a label.
type lineWriter struct {
	out     io.Writer
	label   string
	observe func(line []byte) // may be nil
	partial []byte
}

// Write never fails: a rank must not block because our output has nowhere to go.
func (w *lineWriter) Write(data []byte) (int, error) {
	var batch []byte
	for piece := range bytes.Lines(data) {
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		w.partial = append(w.partial, text...)
		if !ended && len(w.partial) <= maxLineBytes {
			break
		}
		if w.observe != nil {
			w.observe(w.partial)
		}
		batch = append(batch, w.label...)
		batch = append(batch, w.partial...)
		batch = append(batch, '\n')
		w.partial = w.partial[:0]
	}
	if len(batch) > 0 {
		_, _ = w.out.Write(batch)
	}
	return len(data), nil
}

// endLine passes on a last line that lacks its newline.
func (w *lineWriter) endLine() {
	if len(w.partial) > 0 {
		_, _ = w.Write([]byte("\n"))
	}
}

// lastLine finds the line of a rank's standard error that says why it ended:
// the last one, but for the stack after a Go crash and the status that go run adds.
type lastLine struct {
	line    string
	crashed bool
}

func (w *lastLine) observe(raw []byte) {
	line := strings.TrimSpace(string(raw[:min(len(raw), maxLastLineBytes)]))
	switch {
	case strings.HasPrefix(line, "panic: "), strings.HasPrefix(line, "fatal error: "):
		w.line, w.crashed = line, true
	case w.crashed, line == "", strings.HasPrefix(line, "exit status "):
	default:
		w.line = line
	}
}
