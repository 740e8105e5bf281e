package etcd

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

// renewals is how often a lease is renewed within its time to live.
const renewals = 4

// A renewer keeps one lease alive. It holds a stream open to each endpoint, and sends every renewal on all of
// them, so a member of etcd that is frozen or cut off costs no time.
//
// The client's own KeepAlive keeps to one member even if that is frozen. Its KeepAliveOnce opens a stream
// for each renewal, and with a password each new stream is a login, which takes etcd a tenth of a second.
type renewer struct {
	client  *clientv3.Client
	ctx     context.Context //nolint:containedctx // it lasts from start to stop
	cancel  context.CancelFunc
	running sync.WaitGroup

	opened  chan struct{} // gets a value when the opening of a stream has ended, well or not
	granted chan struct{} // closed once id and ttl are set
	id      clientv3.LeaseID
	ttl     time.Duration
}

// A stream is one attempt to renew through an endpoint, on a connection of its own.
type stream struct {
	close context.CancelFunc
	// connected tells that the member has answered the connection, so that a login may have followed.
	connected atomic.Bool
}

func startRenewer(client *clientv3.Client) *renewer {
	r := &renewer{client: client, opened: make(chan struct{}, 1), granted: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(client.Ctx())
	for i := range client.Endpoints() {
		r.running.Go(func() { r.keepStream(i) })
	}
	return r
}

// awaitStream waits some time for the first stream. If there is none, the next request will say why.
func (r *renewer) awaitStream(ctx context.Context) {
	r.client.ActiveConnection().Connect() // meanwhile, for that request
	select {
	case <-r.opened:
	case <-time.After(longestAttempt):
	case <-ctx.Done():
	case <-r.ctx.Done():
	}
}

// renew starts the renewals.
func (r *renewer) renew(id clientv3.LeaseID, ttl time.Duration) {
	r.id, r.ttl = id, ttl
	close(r.granted)
}

func (r *renewer) stop() {
	r.cancel()
	r.running.Wait()
}

func (r *renewer) awaitGrant(ctx context.Context) bool {
	select {
	case <-r.granted:
		return true
	case <-ctx.Done():
		return false
	}
}

// keepStream opens a spare stream to an endpoint whenever that has been silent, as a follower is that has passed
// a renewal on to a frozen leader. The first of the two streams to answer stays. The old one may well be
// sound, since its answers also wait when this process is busy.
func (r *renewer) keepStream(endpoint int) {
	answers := make(chan *stream)
	current := r.open(endpoint, answers)
	if !r.awaitGrant(r.ctx) {
		return
	}
	spare, leastPatience := current, r.ttl/renewals*3/2
	for patience := leastPatience; ; {
		select {
		case answered := <-answers:
			if answered != current && answered != spare { // it has just been closed
				continue
			}
			for _, s := range []*stream{current, spare} {
				if s != answered {
					s.close()
				}
			}
			current, spare, patience = answered, answered, leastPatience
		case <-time.After(patience):
			// A member that is down costs no login, and must be found within the lease's time when it is back.
			if patience = min(patience*3/2, longestPause); !spare.connected.Load() {
				patience = min(patience, r.ttl)
			}
			if spare != current {
				spare.close()
			}
			spare = r.open(endpoint, answers)
		case <-r.ctx.Done():
			return
		}
	}
}

// open starts a stream, which reports each answer. One that fails merely stays silent.
func (r *renewer) open(endpoint int, answers chan<- *stream) *stream {
	ctx, cancel := context.WithCancel(r.ctx)
	s := &stream{close: cancel}
	r.running.Go(func() {
		defer cancel()
		conn, err := r.connect(ctx, endpoint)
		if err != nil {
			return
		}
		defer conn.Close() //nolint:errcheck // nothing depends on it any more
		s.connected.Store(true)
		requests, err := pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
		select {
		case r.opened <- struct{}{}:
		default:
		}
		if err != nil || !r.awaitGrant(ctx) {
			return
		}
		r.running.Go(func() { r.send(ctx, requests) })
		s.receive(ctx, requests, answers)
	})
	return s
}

// connect waits until the member answers, because the client logs in before it looks at a stream's connection.
func (r *renewer) connect(ctx context.Context, endpoint int) (*grpc.ClientConn, error) {
	endpoints := r.client.Endpoints() // the client may have learnt of others
	if len(endpoints) == 0 {
		return nil, clientv3.ErrNoAvailableEndpoints
	}
	conn, err := r.client.Dial(endpoints[endpoint%len(endpoints)])
	if err != nil {
		return nil, err
	}
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if conn.Connect(); !conn.WaitForStateChange(ctx, state) {
			return nil, errors.Join(ctx.Err(), conn.Close())
		}
	}
	return conn, nil
}

// send does not wait for answers, so that a renewal passes through as few goroutines as it can.
func (r *renewer) send(ctx context.Context, requests pb.Lease_LeaseKeepAliveClient) {
	for requests.Send(&pb.LeaseKeepAliveRequest{ID: int64(r.id)}) == nil && sleep(ctx, r.ttl/renewals) == nil {
		continue
	}
}

// receive reports each answer, even one that the lease is unknown: a leader says so until it has applied the grant.
func (s *stream) receive(ctx context.Context, requests pb.Lease_LeaseKeepAliveClient, answers chan<- *stream) {
	for {
		if _, err := requests.Recv(); err != nil {
			return
		}
		select {
		case answers <- s:
		case <-ctx.Done():
		}
	}
}
