package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/goc10d/goc10d/internal/facade/inspect"
)

// The control sequences of a terminal.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // the alternate screen, with no cursor, on which wide characters cannot wrap a line
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[2K"
	clearBelow  = "\x1b[J"
)

// showLive refreshes the terminal until the user quits, or the job has ended for good. It leaves the last table there.
func showLive(ctx context.Context, out *os.File, w *inspect.Watcher) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	restore := readKeys(quit)
	_, _ = out.WriteString(enterScreen) // if this fails, so does the next write
	last, err := refresh(ctx, out, w)
	_, _ = out.WriteString(leaveScreen)
	restore()
	if errors.Is(err, inspect.ErrEnded) {
		last = append(last, err.Error())
	} else if err != nil {
		return err
	}
	return printLines(out, last)
}

// readKeys calls quit on q, Ctrl-C or Ctrl-D, and keeps other keys off the screen.
func readKeys(quit func()) (restore func()) {
	in := int(os.Stdin.Fd())
	state, err := term.MakeRaw(in)
	if err != nil { // the input is no terminal, so Ctrl-C stays a signal
		return func() {}
	}
	go func() {
		defer quit()
		for key := make([]byte, 1); !strings.ContainsAny(string(key), "qQ\x03\x04"); {
			if _, err := os.Stdin.Read(key); err != nil {
				return
			}
		}
	}()
	return func() { _ = term.Restore(in, state) } // a terminal that has gone needs nothing
}

// refresh returns the last table that it drew.
func refresh(ctx context.Context, out *os.File, w *inspect.Watcher) (table []string, _ error) {
	type update struct {
		report inspect.Report
		err    error
	}
	updates, resized := make(chan update, 1), make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	next := func() {
		report, err := w.Next(ctx)
		updates <- update{report, err}
	}
	go next()
	var report inspect.Report
	for notice := "asking the ranks; q quits"; ; {
		size := screenOf(out)
		lines := size.clip([]string{notice})
		if notice == "" {
			table = size.clip(topLines(report, size))
			lines = table
		}
		if _, err := out.WriteString(home + clearLine + strings.Join(lines, "\r\n"+clearLine) + clearBelow); err != nil {
			return nil, err
		}
		select {
		case <-resized:
		case u := <-updates: // which the end of ctx brings about at once
			switch {
			case ctx.Err() != nil:
				return table, nil
			case u.err == nil:
				report, notice = u.report, ""
			case w.MayReturn():
				notice = "the job has ended, or is about to start again; q quits"
			default:
				return table, u.err
			}
			go next()
		}
	}
}

func screenOf(out *os.File) screen {
	width, height, err := term.GetSize(int(out.Fd()))
	if err != nil || width <= 0 || height <= 0 {
		return screen{80, 24}
	}
	return screen{width, height}
}

// clip leaves the last column free, since clearBelow would take a character from it.
func (s screen) clip(lines []string) (visible []string) {
	for _, line := range lines[:min(len(lines), s.height)] {
		visible = append(visible, cut(line, s.width-1))
	}
	return visible
}
