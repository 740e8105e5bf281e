package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"net"
)

var (
	errBusy    = errors.New("it has yet to answer an earlier request")
	errStopped = errors.New("it is stopped")
)

// A link asks one rank. It keeps one connection and has one request open at a time: connections
// that piled up at a stopped rank would make its host look silent to the other ranks.
type link struct {
	dial func(context.Context) (net.Conn, error)
	pid  int // 0 unless the rank's process is visible here
	turn chan struct{}

	// These belong to whoever has the turn.
	conn    net.Conn
	answers *json.Decoder
}

func newLink(pid int, dial func(context.Context) (net.Conn, error)) *link {
	return &link{dial: dial, pid: pid, turn: make(chan struct{}, 1)}
}

// ask gives up when patience ends, and leaves the request open until life does.
func (l *link) ask(life, patience context.Context, r request) (answer, error) {
	if isStopped(l.pid) {
		return answer{}, errStopped
	}
	select {
	case l.turn <- struct{}{}:
	default:
		return answer{}, errBusy
	}
	var a answer
	done := make(chan error, 1)
	go func() {
		err := l.exchange(life, r, &a)
		<-l.turn
		done <- err
	}()
	select {
	case err := <-done:
		return a, err
	case <-patience.Done():
	}
	if isStopped(l.pid) {
		return answer{}, errStopped
	}
	return answer{}, errBusy
}

func (l *link) exchange(life context.Context, r request, a *answer) error {
	if l.conn == nil {
		conn, err := l.dial(life)
		if err != nil {
			return err
		}
		context.AfterFunc(life, func() { _ = conn.Close() })
		l.conn, l.answers = conn, json.NewDecoder(conn)
	}
	_, err := l.conn.Write([]byte{byte(r)})
	if err == nil {
		err = l.answers.Decode(a)
	}
	if err != nil {
		_ = l.conn.Close() // the first error says more
		l.conn = nil
	}
	return err
}
