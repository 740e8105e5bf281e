package tcpstore

import "time"

// Options configure [Serve] or [Dial].
type Options struct {
	// Token makes a server admit only clients that prove they hold it, and a client accept only
	// such a server. An empty one is none.
	Token string
	// HostTimeout is how long the host at the other end may be silent before its connections end.
	// Zero stands for [timeouts.Host].
	HostTimeout time.Duration
	// OnProof, if set, is called by a server that has a token for each client that it asks to prove it.
	// The process id is the client's own claim. Calls may be concurrent, and delay that client alone.
	OnProof func(pid int, proved bool)
}
