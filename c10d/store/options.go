package store

import (
	"time"

	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// An Option configures [Serve] or [Dial].
type Option func(*options)

type options struct {
	token       string
	open        bool
	hostTimeout time.Duration
}

// WithToken makes a server admit only clients that prove they hold the token,
// and a client accept only such a server. The token is never sent, and the
// traffic is not encrypted. PyTorch has no tokens. An empty one is none.
func WithToken(secret string) Option { return func(o *options) { o.token = secret } }

// WithoutToken makes a server admit whoever reaches its address, as PyTorch's clients on
// other hosts need. They can read and write every key. A token from [WithToken] beats it.
func WithoutToken() Option { return func(o *options) { o.open = true } }

// WithHostTimeout sets how long the host at the other end of a connection may be silent before it counts
// as vanished. A client's calls then end with [ErrLost]. A process that is merely busy or stopped is never
// silent, since its kernel answers. Zero or less stands for the default, 20 seconds. Any other
// time is brought within 1 second and 24 hours.
func WithHostTimeout(d time.Duration) Option { return func(o *options) { o.hostTimeout = max(d, 0) } }

func newOptions(opts []Option) tcpstore.Options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return tcpstore.Options{Token: o.token, Open: o.open, HostTimeout: o.hostTimeout}
}
