package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	keyPrefix = "goc10d/"
	// runKey names the job whose rank 0 serves this store.
	runKey = keyPrefix + "run"
)

// departed owns a rank that has closed its connection.
var departed = Owner{Process: "departed"}

// errOldStore marks a store that this rank has already left, and that rank 0 is about to replace.
var errOldStore = errors.New("rank 0 still serves the store of an earlier Init")

// Conn is one rank's access to the job's store.
type Conn struct {
	// Store holds the keys of this job, among them any that it left before a restart.
	Store store.Store
	// LocalAddr is the IP address of this end of the connection, if there is one.
	LocalAddr string
	// Close gives up the store, but never closes one that the caller supplied. A rank that
	// serves it goes on doing so until the others have left or ctx ends, which is no error.
	Close func(ctx context.Context) error

	refusal *atomic.Pointer[string] // of the last host that this rank's server has refused; nil if it has no server
}

// Explain adds to the error of a group that did not form that a host was refused, which may be why.
func (c *Conn) Explain(err error) error {
	if err == nil || c.refusal == nil || c.refusal.Load() == nil {
		return err
	}
	peer, cause := fault.Blamed(err)
	return fault.Blame(peer, fmt.Errorf("%w; %s", cause, *c.refusal.Load()))
}

// Connect reaches the plan's store, waiting for its server until ctx ends.
func (p Plan) Connect(ctx context.Context) (*Conn, error) {
	switch {
	case p.store != nil:
		return p.conn(p.store, func(context.Context) error { return nil }), nil
	case p.path != "":
		// Init returns on no rank before all have the file open, so the last
		// to close it may remove it, whether or not all came.
		users := 0
		if p.PyTorch != 0 {
			users = p.Size // PyTorch has no such barrier, and counts those that have left
		}
		file, err := store.OpenFile(ctx, p.path, users)
		if err != nil {
			return nil, err
		}
		return p.conn(file, func(context.Context) error { return file.Close() }), nil
	case !p.HasAddress():
		return nil, p.NoAddress()
	case p.agentServes:
		client, err := p.dial(ctx)
		if err != nil {
			return nil, fmt.Errorf("TORCHELASTIC_USE_AGENT_STORE says that the launcher serves the store: %w", err)
		}
		return p.conn(client, func(context.Context) error { return client.Close() }), nil
	case p.Rank == 0:
		return p.serve(ctx)
	case p.PyTorch != 0:
		return p.joinPyTorch(ctx)
	}
	return p.join(ctx)
}

func (p Plan) dial(ctx context.Context) (client *tcpstore.Client, err error) {
	dial := func(secret string) (err error) {
		client, err = tcpstore.Dial(ctx, p.address.String(), tcpstore.Options{
			Token: secret, HostTimeout: p.HostTimeout, OnSilence: func(silence time.Duration) bool { return silence >= p.patience() },
		})
		return err
	}
	// Our launcher gives its ranks the token, and a store of PyTorch's has none.
	if p.agentServes || p.PyTorch != 0 {
		err = p.token.Explain(dial(p.token.secret), p.address.host)
	} else {
		_, err = p.token.Dial(ctx, p.address.host, dial)
	}
	if errors.Is(err, store.ErrToken) {
		err = fault.Newf(fault.ErrInvalid, "%w", err)
	}
	if errors.Is(err, syscall.ETIMEDOUT) {
		err = fault.Newf(fault.ErrUnavailable, "%w", err)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		err = fault.Newf(fault.ErrUnavailable, "%w: upgrade it, or start the job with c10d run", err)
	}
	return client, err
}

// patience is how long the store's host may be silent, if that is longer than the host timeout.
// A firewall that drops packets looks like a host that is yet to start, unless a launcher rules that out.
func (p Plan) patience() time.Duration {
	switch {
	case p.agentServes || p.spread == severalHosts:
		return 0
	case p.Timeout == defaultTimeout:
		return timeouts.Boot
	}
	return p.Timeout
}

// NoAddress is the error for a plan that leads to no store.
func (p Plan) NoAddress() error {
	const problem = "MASTER_ADDR and MASTER_PORT are not set: set them to the host of rank 0 and a free port on it"
	if p.launcher != nil && p.launcher.addressHint != "" {
		return fmt.Errorf("%s, as in %s", problem, p.launcher.addressHint)
	}
	return errors.New(problem + ", or set Config.InitMethod")
}

func (p Plan) conn(s store.Store, release func(context.Context) error) *Conn {
	prefix := keyPrefix + p.run
	if p.PyTorch != 0 {
		prefix = pytorchPrefix
	}
	conn := &Conn{Store: store.Prefixed(s, prefix), Close: release}
	if client, ok := s.(interface{ LocalAddr() net.Addr }); ok {
		if local, ok := client.LocalAddr().(*net.TCPAddr); ok {
			conn.LocalAddr = local.AddrPort().Addr().Unmap().String()
		}
	}
	return conn
}

// serve is rank 0's part.
func (p Plan) serve(ctx context.Context) (*Conn, error) {
	needed := 3 + 2*p.Size // the listener, and two connections for each rank, of which its own count twice
	if p.PyTorch != 0 {
		needed = 2 + p.Size
	}
	if err := checkDescriptors(needed); err != nil {
		return nil, err
	}
	listener, err := p.listen(ctx)
	if err != nil {
		return nil, err
	}
	if p.PyTorch != 0 && p.token.IsDefault() && IsExposed(listener) {
		return nil, errors.Join(ErrPythonNeedsOpenStore, listener.Close())
	}
	refusal := new(atomic.Pointer[string])
	server, token, err := p.token.Serve(listener, p.HostTimeout, func(t Token, proof tcpstore.Proof) {
		if !proof.Proved && proof.Host != "" {
			refusal.Store(new(t.Refusal(proof.Host)))
		}
	})
	if err != nil {
		return nil, err
	}
	p.token = token
	client, err := p.dial(ctx)
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	if err := client.Set(ctx, runKey, []byte(p.run)); err != nil {
		return nil, errors.Join(err, client.Close(), server.Close())
	}
	conn := p.conn(client, func(ctx context.Context) error {
		err := client.Close()
		if shutdownErr := server.Shutdown(ctx); ctx.Err() == nil {
			err = errors.Join(err, shutdownErr)
		}
		return err
	})
	conn.refusal = refusal
	return conn, nil
}

// join is the part of every rank but 0. A rank that closes one connection and
// opens the next may get ahead of rank 0, and must then wait for the new store.
func (p Plan) join(ctx context.Context) (*Conn, error) {
	for {
		conn, err := p.joinOnce(ctx)
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, errOldStore) || errors.Is(err, store.ErrLost) {
			ended := timeouts.Sleep(ctx, timeouts.Poll)
			if ended == nil {
				continue
			}
			err = fmt.Errorf("%w: %w", err, ended)
		}
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			err = fault.Blame(0, fmt.Errorf("rank 0 never arrived to serve the store: %w", err))
		}
		return nil, err
	}
}

func (p Plan) joinOnce(ctx context.Context) (*Conn, error) {
	client, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	// Rank 0 may outlive a restart of this rank's node, after which the rank is no duplicate.
	key := fmt.Sprintf("%srank/%d/restart=%d", keyPrefix, p.Rank, p.restartCount)
	if err := p.register(ctx, client, key); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return p.conn(client, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeouts.Leave)
		defer cancel()
		_ = client.Set(ctx, key, Encode(departed)) // needless if the server has gone
		return client.Close()
	}), nil
}

// register makes sure that the store is this job's, and that this rank has not used it before.
func (p Plan) register(ctx context.Context, s store.Store, key string) error {
	run, err := s.Get(ctx, runKey)
	if err != nil {
		return err
	}
	if string(run) != p.run {
		return fmt.Errorf("the store at %v belongs to another job (%.100s, and this is %s): choose another MASTER_PORT",
			p.address, run, p.run)
	}
	self := NewOwner()
	switch owner, err := Claim(ctx, s, key, self); {
	case err != nil:
		return err
	case owner == departed:
		return errOldStore
	default:
		return self.Conflict(owner, p.Rank)
	}
}
