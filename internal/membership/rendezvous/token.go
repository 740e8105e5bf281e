package rendezvous

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// These variables hold the token, or say that there is to be none.
const (
	TokenVariable   = "C10D_TOKEN"
	NoTokenVariable = "C10D_NO_TOKEN"
)

const launcherPrefix = "launcher-"

// A Token is what a process proves to a store, and asks of the clients of its own. The zero
// value is the default: no secret on loopback, and that of the user's file beyond it.
type Token struct {
	secret string
	file   string // from which secret came, if from any
	open   bool   // the user has asked for none
}

// NoToken leaves a store open to whoever reaches it.
var NoToken = Token{open: true}

// NewToken makes one up for the ranks of one launcher, with at least 128 random bits.
func NewToken() Token { return Token{secret: launcherPrefix + rand.Text()} }

// GivenToken returns what the variables say. A nil getenv stands for [os.Getenv].
func GivenToken(getenv func(string) string) (Token, error) {
	env := environment(getenv)
	given := Token{secret: cleanSecret(env.get(TokenVariable))}
	switch open, err := env.first(NoTokenVariable).boolean(); {
	case err != nil || !open:
		return given, err
	case given.secret != "" && !given.isLaunchers():
		return Token{}, fmt.Errorf("both %s and %s are set: unset one", TokenVariable, NoTokenVariable)
	}
	return NoToken, nil
}

// cleanSecret drops what editors and files of variables leave around a value.
func cleanSecret(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\ufeff\"'", r) })
}

// IsDefault reports whether there is no secret yet, although the user has not asked for none.
func (t Token) IsDefault() bool { return t == Token{} }

// isLaunchers reports whether [NewToken] made the token.
func (t Token) isLaunchers() bool { return strings.HasPrefix(t.secret, launcherPrefix) }

// isChosen reports whether the user has set the secret. One that our launcher has made up, or passed
// on from the file, guards the launcher's store and asks nothing of a program that uses another.
func (t Token) isChosen() bool {
	if t.secret == "" || t.isLaunchers() {
		return false
	}
	stored, err := readTokenFile()
	return err != nil || stored.secret != t.secret
}

// Variables returns the entries of an environment in which [GivenToken] finds t.
func (t Token) Variables() []string {
	open := ""
	if t.open {
		open = "1"
	}
	return []string{TokenVariable + "=" + t.secret, NoTokenVariable + "=" + open}
}

// String says where the secret is, and never what it is.
func (t Token) String() string {
	switch {
	case t.file != "":
		return "the token in " + t.file
	case t.secret != "":
		return "the token in " + TokenVariable
	}
	return "no token"
}

// Secret is empty if there is none.
func (t Token) Secret() string { return t.secret }

// Serve serves a store that asks for the token, which it first completes if other hosts can reach l.
// It returns that token, and closes l if it fails.
func (t Token) Serve(l net.Listener, hostTimeout time.Duration, onProof func(Token, tcpstore.Proof)) (_ *tcpstore.Server, _ Token, err error) {
	if IsExposed(l) {
		if t, err = t.BeyondLoopback(); err != nil {
			return nil, t, errors.Join(err, l.Close())
		}
	}
	report := func(proof tcpstore.Proof) { onProof(t, proof) }
	return tcpstore.Serve(l, tcpstore.Options{Token: t.secret, Open: t.open, HostTimeout: hostTimeout, OnProof: report}), t, nil
}

// BeyondLoopback returns the token of a store that other hosts can reach.
func (t Token) BeyondLoopback() (Token, error) {
	if !t.IsDefault() {
		return t, nil
	}
	return ensureTokenFile()
}

// IsExposed reports whether other hosts can reach a listener from [Listen].
func IsExposed(l net.Listener) bool {
	if merged, ok := l.(*mergedListener); ok {
		return slices.ContainsFunc(merged.listeners, IsExposed)
	}
	return !l.Addr().(*net.TCPAddr).IP.IsLoopback()
}

// IsRemote reports whether host has an address beyond loopback. It waits for a name to resolve until ctx ends.
func IsRemote(ctx context.Context, host string) (bool, error) {
	addresses, err := bindAddresses(ctx, host, LocalClients)
	if err != nil {
		return false, fmt.Errorf("cannot resolve %s: %w", host, err)
	}
	return slices.ContainsFunc(addresses, func(address string) bool { return !isLoopback(address) }), nil
}

// Dial has dial connect to a store of ours on host, and returns the token that it took.
// Beyond loopback it insists on one, so that a rank never joins an open store by mistake.
func (t Token) Dial(ctx context.Context, host string, dial func(secret string) error) (Token, error) {
	if t.IsDefault() {
		isRemote, err := IsRemote(ctx, host)
		if isRemote {
			t, err = t.BeyondLoopback()
		}
		if err != nil {
			return t, err
		}
	}
	err := dial(t.secret)
	if errors.Is(err, store.ErrToken) && t.IsDefault() {
		// A store on this host may listen beyond loopback as well, and has then made the file.
		if stored, fileErr := readTokenFile(); fileErr == nil {
			t, err = stored, dial(stored.secret)
		}
	}
	return t, t.Explain(err, host)
}

const openAdvice = "give all nodes --no-token, or all ranks " + NoTokenVariable + "=1"

// Explain adds the remedy to an error that says that host holds another token.
func (t Token) Explain(err error, host string) error {
	switch {
	case !errors.Is(err, store.ErrToken):
		return err
	case t.file != "":
		return fmt.Errorf("%w: replace %s on this host with a copy of that file from %s, or set the same %s on all hosts; "+
			"for a store without a token, %s", err, t.file, host, TokenVariable, openAdvice)
	case t.secret != "":
		return fmt.Errorf("%w: set the same %s on all hosts, or on none; for a store without a token, %s", err, TokenVariable, openAdvice)
	}
	return fmt.Errorf("%w: leave out --no-token and %s here, and set the same %s as on %s, or copy its file goc10d/token "+
		"in the user's configuration folder", err, NoTokenVariable, TokenVariable, host)
}

// Refusal says, for the server's side, that a client was refused and how to admit it.
func (t Token) Refusal(client string) string {
	remedy := "set the same " + TokenVariable + " there"
	if t.file != "" {
		remedy = "copy that file there, or set the same " + TokenVariable + " on all hosts"
	}
	return fmt.Sprintf("the store has refused %s, which did not prove %v: if it belongs to this job, %s; for Python ranks, %s",
		client, t, remedy, openAdvice)
}

// ErrPythonNeedsOpenStore is for a job with PyTorch's ranks whose store would ask for the default token.
var ErrPythonNeedsOpenStore = fault.Newf(fault.ErrInvalid,
	"a store that other hosts can reach needs a token, which Python ranks cannot prove: to admit whoever reaches it, %s", openAdvice)
