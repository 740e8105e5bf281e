package tcpstore

import (
	"cmp"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// Options configure [Serve] or [Dial].
type Options struct {
	// Token makes a server admit only clients that prove they hold it, and a client accept only
	// such a server. An empty one is none.
	Token string
	// HostTimeout is how long the host at the other end may be silent before its connections end.
	// Zero stands for [timeouts.Host].
	HostTimeout time.Duration
	// OnSilence, if set, is called by Dial while the server's host has answered nothing, not even
	// with a refusal, for the host timeout or longer. Dial gives up if it returns true.
	OnSilence func(silence time.Duration) (giveUp bool)
	// Open makes a server that has no token admit anybody. Otherwise it admits clients on loopback alone.
	Open bool
	// OnProof, if set, is called by a server for each client that it asks to prove a token.
	// Calls may be concurrent, and delay that client alone.
	OnProof func(Proof)
}

// A Proof is the outcome of a server's challenge to one connection.
type Proof struct {
	Proved bool
	PID    int    // as the client claims
	Host   string // the client's address, or empty if it is on the server's host
}

func (o Options) hostTimeout() time.Duration {
	return min(max(cmp.Or(o.HostTimeout, timeouts.Host), timeouts.MinHost), timeouts.MaxHost)
}
