package tcpstore

// A Wrapper is a store that is built on a [Client].
type Wrapper interface{ unwrap() *Client }

// Wrapped makes the struct that embeds it a [Wrapper], and adds nothing to its exported methods.
// A user's type that embeds a store.Client is thus one too.
type Wrapped struct{ client *Client }

func (w Wrapped) unwrap() *Client { return w.client }

// Wrap is the inverse of [Unwrap].
func Wrap(c *Client) Wrapped { return Wrapped{c} }

// Unwrap returns the client on which w is built.
func Unwrap(w Wrapper) *Client { return w.unwrap() }
