package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
)

const (
	keyPrefix = "goc10d/"
	// ownerKey names the attempt whose rank 0 serves this store.
	ownerKey = keyPrefix + "owner"
	// departed holds the seat of a rank that has closed its session.
	departed claimant = "departed"

	retryPause = 100 * time.Millisecond
	// leaveTimeout bounds a departing rank's last write.
	leaveTimeout = 2 * time.Second
)

// errSpentStore marks the store of a session that this rank has already left,
// which rank 0 is about to replace.
var errSpentStore = errors.New("rank 0 still serves the store of an earlier Init")

// Session is one rank's access to the job's store.
type Session struct {
	// Store holds the keys of this attempt of this job.
	Store store.Store
	// LocalAddr is this end of the connection to the store, if there is one.
	LocalAddr netip.Addr

	once    sync.Once
	release func(context.Context) error
}

// Close gives up the store, but never closes one that the caller supplied. A
// rank that serves it goes on doing so until the others have left or ctx ends,
// which is no error. Close may be repeated.
func (s *Session) Close(ctx context.Context) (err error) {
	s.once.Do(func() { err = s.release(ctx) })
	return err
}

// Connect reaches the plan's store, waiting for its server until ctx ends.
func (p Plan) Connect(ctx context.Context) (*Session, error) {
	switch {
	case p.store != nil:
		return p.session(p.store, func(context.Context) error { return nil }), nil
	case p.path != "":
		// No rank leaves a meeting before all have the file open, so the last
		// to close it may remove it, whether or not all came.
		users := 0
		if p.PyTorch != 0 {
			users = p.Size // PyTorch holds no such meeting, and counts those that have left
		}
		file, err := store.OpenFile(ctx, p.path, users)
		if err != nil {
			return nil, err
		}
		return p.session(file, func(context.Context) error { return file.Close() }), nil
	case !p.HasAddress():
		return nil, p.NoAddress()
	case p.agentServes:
		client, err := p.dial(ctx)
		if err != nil {
			return nil, fmt.Errorf("TORCHELASTIC_USE_AGENT_STORE says that the launcher serves the store: %w", err)
		}
		return p.session(client, func(context.Context) error { return client.Close() }), nil
	case p.Rank == 0:
		return p.serve(ctx)
	case p.PyTorch != 0:
		return p.joinPyTorch(ctx)
	}
	return p.join(ctx)
}

func (p Plan) dial(ctx context.Context) (*store.Client, error) {
	client, err := store.Dial(ctx, p.address.String(), store.WithToken(p.token))
	if errors.Is(err, store.ErrToken) {
		err = fmt.Errorf("%w: give the store's server and all ranks the same %s, or none", err, TokenVariable)
	}
	return client, err
}

// NoAddress is the error for a plan that leads to no store.
func (p Plan) NoAddress() error {
	const problem = "MASTER_ADDR and MASTER_PORT are not set: set them to the host of rank 0 and a free port on it"
	if p.launcher != nil && p.launcher.addressHint != "" {
		return fmt.Errorf("%s, as in %s", problem, p.launcher.addressHint)
	}
	return errors.New(problem + ", or set Config.InitMethod")
}

func (p Plan) session(s store.Store, release func(context.Context) error) *Session {
	prefix := keyPrefix + p.attempt
	if p.PyTorch != 0 {
		prefix = pytorchPrefix
	}
	session := &Session{Store: store.Prefixed(s, prefix), release: release}
	if client, ok := s.(interface{ LocalAddr() net.Addr }); ok {
		if local, ok := client.LocalAddr().(*net.TCPAddr); ok {
			session.LocalAddr = local.AddrPort().Addr().Unmap()
		}
	}
	return session
}

// serve is rank 0's part.
func (p Plan) serve(ctx context.Context) (*Session, error) {
	listener, err := p.listen(ctx)
	if err != nil {
		return nil, err
	}
	server := store.Serve(listener, store.WithToken(p.token))
	client, err := p.dial(ctx)
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	if err := client.Set(ctx, ownerKey, []byte(p.attempt)); err != nil {
		return nil, errors.Join(err, client.Close(), server.Close())
	}
	return p.session(client, func(ctx context.Context) error {
		err := client.Close()
		if shutdownErr := server.Shutdown(ctx); ctx.Err() == nil {
			err = errors.Join(err, shutdownErr)
		}
		return err
	}), nil
}

// join is the part of every rank but 0. A rank that closes one session and
// opens the next may get ahead of rank 0, and must then wait for the new store.
func (p Plan) join(ctx context.Context) (*Session, error) {
	for {
		session, err := p.joinOnce(ctx)
		if err == nil {
			return session, nil
		}
		if errors.Is(err, errSpentStore) || errors.Is(err, ErrStoreLost) {
			ended := pause(ctx)
			if ended == nil {
				continue
			}
			err = fmt.Errorf("%w: %w", err, ended)
		}
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w to serve the store: %w", &MissingError{Ranks: []int{0}}, err)
		}
		return nil, err
	}
}

func (p Plan) joinOnce(ctx context.Context) (*Session, error) {
	client, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	seat := keyPrefix + "seat/" + strconv.Itoa(p.Rank)
	if err := p.takeSeat(ctx, client, seat); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return p.session(client, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		_ = client.Set(ctx, seat, []byte(departed)) // needless if the server has gone
		return client.Close()
	}), nil
}

func (p Plan) takeSeat(ctx context.Context, s store.Store, seat string) error {
	owner, err := s.Get(ctx, ownerKey)
	if err != nil {
		return err
	}
	if string(owner) != p.attempt {
		return fmt.Errorf("the store at %v belongs to another job (%.100s, and this is %s): choose another MASTER_PORT",
			p.address, owner, p.attempt)
	}
	self := newClaimant()
	holder, err := self.claim(ctx, s, seat)
	switch {
	case err != nil || holder == self:
		return err
	case holder == departed:
		return errSpentStore
	}
	return fmt.Errorf("%w: %s", ErrDisagree, describeRivals(p.Rank, holder, self))
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(retryPause):
	case <-ctx.Done():
	}
	return ctx.Err()
}
