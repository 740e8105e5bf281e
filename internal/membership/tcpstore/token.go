package tcpstore

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// Every client opens with PyTorch's greeting, which ends in a ping. A server
// with a token answers that ping with its complement and a challenge, so each
// side learns at once what the other expects, and a server without a token
// never sees a request that PyTorch lacks. Then comes the one extra request:
//
//	client: opProve, its own challenge, HMAC(token, "client" + both challenges)
//	server: replyReady, HMAC(token, "server" + both challenges); or replyNotReady
//
// The client goes first, so a stranger gets nothing to test guesses against.
const opProve opcode = 0xC1

const (
	challengeBytes = 32

	clientRole, serverRole = "client", "server"
)

type token string

func (t token) proof(role string, ofServer, ofClient []byte) []byte {
	mac := hmac.New(sha256.New, []byte(t))
	mac.Write(slices.Concat([]byte(role), ofServer, ofClient))
	return mac.Sum(nil)
}

func newChallenge() []byte {
	challenge := make([]byte, challengeBytes)
	_, _ = rand.Read(challenge) // it never fails
	return challenge
}

// greet leaves any failure in c.in.err.
func (c *clientConn) greet(t token) {
	switch echo := c.send(message{opValidate}.u32(magic).u8(opPing).u32(ping)).u32(); {
	case c.in.err != nil, echo == ping && t == "":
	case echo == ping:
		c.in.err = fmt.Errorf("%w: the server cannot check a token, as it is PyTorch's or was started without one", kv.ErrToken)
	case echo != ^ping:
		c.in.err = errNotAStore
	case t == "":
		c.in.err = fmt.Errorf("%w: the server asks for a token, and this process has none", kv.ErrToken)
	default:
		c.prove(t)
	}
}

func (c *clientConn) prove(t token) {
	theirs, ours := c.in.fixed(challengeBytes), newChallenge()
	in := c.send(slices.Concat(message{opProve}, ours, t.proof(clientRole, theirs, ours)))
	if reply := in.u8(); in.err == nil && reply != replyReady {
		in.err = fmt.Errorf("%w: the server holds another token", kv.ErrToken)
	}
	if proof := in.fixed(sha256.Size); in.err == nil && !hmac.Equal(proof, t.proof(serverRole, theirs, ours)) {
		in.err = fmt.Errorf("%w: the server did not prove that it holds the token", kv.ErrToken)
	}
}

// tokenToAsk returns what the peer has to prove, if anything. A server without a token refuses a peer beyond
// loopback by asking for one that nobody holds, so that the peer learns why and does not try again.
func (c *serverConn) tokenToAsk() token {
	options := c.server.options
	if peer := ipOf(c.conn.RemoteAddr()); options.Token == "" && !options.Open && peer.IsValid() && !peer.IsLoopback() {
		return token(rand.Text())
	}
	return token(options.Token)
}

// otherHost returns the peer's address, unless that is this host's.
func (c *serverConn) otherHost() string {
	peer := ipOf(c.conn.RemoteAddr())
	if !peer.IsValid() || peer.IsLoopback() || peer == ipOf(c.conn.LocalAddr()) {
		return ""
	}
	return peer.String()
}

// ipOf returns the zero value for an address that has no IP address, such as a Unix socket's.
func ipOf(addr net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(fmt.Sprint(addr))
	return parsed.Addr().Unmap()
}

// authenticate reports whether the peer holds the token, and returns the reply that
// admits it. It reads a fixed number of bytes, so a stranger costs no memory.
func (c *serverConn) authenticate(t token) (admission message, ok bool) {
	if c.in.u8() != opPing {
		return nil, false
	}
	echo, ours := c.in.u32(), newChallenge()
	if report := c.server.options.OnProof; report != nil {
		defer func() { report(Proof{Proved: ok, PID: int(echo &^ pingMark), Host: c.otherHost()}) }()
	}
	if c.in.err != nil || c.send(append(message{}.u32(^echo), ours...)) != nil || c.in.u8() != opProve {
		return nil, false
	}
	theirs, proof := c.in.fixed(challengeBytes), c.in.fixed(sha256.Size)
	if c.in.err != nil || !hmac.Equal(proof, t.proof(clientRole, ours, theirs)) {
		_ = c.send(message{replyNotReady}) // the connection ends either way
		return nil, false
	}
	return append(message{replyReady}, t.proof(serverRole, ours, theirs)...), true
}
