package store

import "github.com/goc10d/goc10d/internal/tcpstore"

// An Option configures [Serve] or [Dial].
type Option func(*options)

type options struct{ token string }

// WithToken makes a server admit only clients that prove they hold the token,
// and a client accept only such a server. The token is never sent, and the
// traffic is not encrypted. PyTorch has no tokens. An empty one is none.
func WithToken(secret string) Option { return func(o *options) { o.token = secret } }

func newOptions(opts []Option) tcpstore.Options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return tcpstore.Options{Token: o.token}
}
