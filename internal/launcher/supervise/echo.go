package supervise

import (
	"io"
	"sync"
	"time"
)

const (
	// echoDelay outlasts the time in which the other ranks settle and stop after a failure.
	echoDelay    = 3 * time.Second
	maxHeldBytes = 64 << 10
)

// An echoGate holds back a rank's standard error from the first line that
// blames a peer, so that the cause of a failure is read before its echoes. It
// does so once and briefly, as the rank may well carry on.
type echoGate struct {
	out        io.Writer
	blamesPeer func(string) bool // may be nil

	mu     sync.Mutex
	held   []byte
	timer  *time.Timer // set by the first echo
	opened bool
}

func (g *echoGate) Write(lines []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.timer == nil && !g.opened && g.blamesPeer != nil && g.blamesPeer(string(lines)) {
		g.timer = time.AfterFunc(echoDelay, g.open)
	}
	if g.held = append(g.held, lines...); g.timer == nil || g.opened || len(g.held) > maxHeldBytes {
		g.flush()
	}
	return len(lines), nil
}

func (g *echoGate) isHolding() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.held) > 0
}

func (g *echoGate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened = true; g.timer != nil {
		g.timer.Stop()
	}
	g.flush()
}

func (g *echoGate) flush() {
	if len(g.held) > 0 {
		_, _ = g.out.Write(g.held)
		g.held = g.held[:0]
	}
}
