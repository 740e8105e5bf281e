// Package etcd keeps the membership of an elastic job in etcd, so that the job survives the loss of any host:
//
//	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"etcd0:2379", "etcd1:2379", "etcd2:2379"}})
//	...
//	registry, err := etcd.New(client, "train-17")
//	...
//	err = elastic.Run(ctx, elastic.Config{Min: 4, Max: 16, Registry: registry}, state, train)
//
// It is a module of its own, so that other programs do not link etcd's client. Its tests are in tests/elastic.
package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	// firstAttempt bounds a request at first, since the member of etcd that it went to may be frozen or
	// cut off. The client sends the next to another member. Later attempts get longer, for a slow cluster.
	firstAttempt, longestAttempt = 500 * time.Millisecond, 8 * time.Second
	retryPause                   = 20 * time.Millisecond
	// watchPeriod is how long a watch is trusted before the key is read again, for the same reason.
	watchPeriod = time.Second
	// longestPause is the most that we back off between new streams, each of which may cost etcd a login.
	longestPause = time.Minute
)

// A Registry implements elastic.Registry.
type Registry struct {
	client *clientv3.Client
	prefix string
	local  net.Addr
}

// New returns the registry of one run of a job. The client stays the caller's to close. The job's record
// stays in etcd when it has ended, under "goc10d-elastic/JOB/", so a new run needs another name.
//
// The members reach each other at the addresses from which they reach etcd. So at least one of the client's
// endpoints must be on their network, unless all run on one host.
func New(client *clientv3.Client, job string) (*Registry, error) {
	if client == nil || job == "" {
		return nil, errors.New("etcd: a registry needs a client and the name of a job")
	}
	local, err := localAddr(client.Endpoints())
	if err != nil {
		return nil, fmt.Errorf("etcd: finding this host's address: %w", err)
	}
	return &Registry{client, "goc10d-elastic/" + url.PathEscape(job) + "/", local}, nil
}

// localAddr asks the kernel for its route to each endpoint, and prefers one that is not loopback.
func localAddr(endpoints []string) (local net.Addr, err error) {
	for _, endpoint := range endpoints {
		if _, rest, hasScheme := strings.Cut(endpoint, "://"); hasScheme {
			endpoint = rest
		}
		conn, dialErr := net.Dial("udp", strings.TrimSuffix(endpoint, "/")) // which sends nothing
		if err = errors.Join(err, dialErr); dialErr != nil {
			continue
		}
		local = conn.LocalAddr()
		if _ = conn.Close(); !local.(*net.UDPAddr).IP.IsLoopback() {
			break
		}
	}
	if local == nil {
		return nil, err
	}
	return local, nil
}

// LocalAddr implements elastic.Registry.
func (r *Registry) LocalAddr() net.Addr { return r.local }

func (r *Registry) recordKey() string            { return r.prefix + "record" }
func (r *Registry) leaseKey(lease string) string { return r.prefix + "lease/" + lease }

// Watch implements elastic.Registry.
func (r *Registry) Watch(ctx context.Context, old []byte) ([]byte, error) {
	return r.waitChange(ctx, r.recordKey(), old)
}

// CompareAndSet implements elastic.Registry. If a write took effect and its answer was lost, the next attempt only reads.
func (r *Registry) CompareAndSet(ctx context.Context, expected, desired []byte) ([]byte, error) {
	key := r.recordKey()
	unchanged := clientv3.Compare(clientv3.Value(key), "=", string(expected))
	if len(expected) == 0 {
		unchanged = clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
	}
	txn, err := retry(ctx, r.client, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return r.client.Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, string(desired))).Else(clientv3.OpGet(key)).Commit()
	})
	switch {
	case err != nil:
		return nil, err
	case txn.Succeeded:
		return desired, nil
	}
	return valueOf((*clientv3.GetResponse)(txn.Responses[0].GetResponseRange())), nil
}

const alive = "alive"

// KeepAlive implements elastic.Registry. etcd counts in whole seconds, and grants no less than 2 by default.
// Goroutines send the renewals, so ttl must exceed the longest time for which the program holds one up.
func (r *Registry) KeepAlive(ctx context.Context, lease string, ttl time.Duration) (revoke func(), _ error) {
	seconds := int64((ttl + time.Second - 1) / time.Second)
	// The streams come first, so that their logins use up none of the lease's time.
	renewing := startRenewer(r.client)
	renewing.awaitStream(ctx)
	granted, err := retry(ctx, r.client, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return r.client.Grant(ctx, seconds)
	})
	if err != nil {
		renewing.stop()
		return nil, err
	}
	renewing.renew(granted.ID, time.Duration(granted.TTL)*time.Second)
	revoke = func() {
		renewing.stop()
		ctx, cancel := context.WithTimeout(r.client.Ctx(), firstAttempt)
		defer cancel()
		_, _ = r.client.Revoke(ctx, granted.ID) // else it expires
	}
	_, err = retry(ctx, r.client, func(ctx context.Context) (*clientv3.PutResponse, error) {
		return r.client.Put(ctx, r.leaseKey(lease), alive, clientv3.WithLease(granted.ID))
	})
	if err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) { // WaitExpired reports that
		revoke()
		return nil, err
	}
	return revoke, nil
}

// WaitExpired implements elastic.Registry.
func (r *Registry) WaitExpired(ctx context.Context, lease string) error {
	_, err := r.waitChange(ctx, r.leaseKey(lease), []byte(alive))
	return err
}

// waitChange uses a watch only as a reason to read again, so what it returns is linearizable.
func (r *Registry) waitChange(ctx context.Context, key string, old []byte) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	changed := make(chan struct{}, 1)
	for first := true; ; first = false {
		got, err := retry(ctx, r.client, func(ctx context.Context) (*clientv3.GetResponse, error) { return r.client.Get(ctx, key) })
		if err != nil {
			return nil, err
		}
		if value := valueOf(got); !bytes.Equal(value, old) {
			return value, nil
		}
		if first {
			watching.Go(func() { r.watch(ctx, key, got.Header.Revision+1, changed) })
		}
		select {
		case <-changed:
		case <-time.After(watchPeriod):
		case <-ctx.Done():
		}
	}
}

// watch signals the changes of key from a revision on, until ctx ends. It keeps one watch for as long as
// it can, because a client that has a password logs in for each new stream.
func (r *Registry) watch(ctx context.Context, key string, revision int64, changed chan<- struct{}) {
	for pause := watchPeriod; ; pause, revision = min(2*pause, longestPause), 0 {
		for range r.client.Watch(ctx, key, clientv3.WithRev(revision)) {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
		if sleep(ctx, pause) != nil {
			return
		}
	}
}

func valueOf(got *clientv3.GetResponse) []byte {
	if len(got.Kvs) == 0 {
		return nil
	}
	return got.Kvs[0].Value
}

// retry repeats a request through elections and lost members, until ctx ends or the client is closed.
func retry[T any](ctx context.Context, client *clientv3.Client, request func(context.Context) (T, error)) (T, error) {
	for timeout := firstAttempt; ; timeout = min(2*timeout, longestAttempt) {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		result, err := request(attempt)
		timedOut := attempt.Err() != nil
		switch cancel(); {
		case err == nil:
			return result, nil
		case client.Ctx().Err() != nil, !timedOut && !isTransient(err):
			return result, fmt.Errorf("etcd: %w", err)
		case sleep(ctx, retryPause) != nil:
			return result, fmt.Errorf("etcd at %v: %w%s", client.Endpoints(), ctx.Err(), connectionProblem(client))
		}
	}
}

// connectionProblem says why no member can be reached, such as a certificate that is not trusted. A
// request that waits for a connection reports only its deadline, so this makes one that does not wait.
func connectionProblem(client *clientv3.Client) string {
	conn := client.ActiveConnection()
	if conn.GetState() != connectivity.TransientFailure {
		return ""
	}
	ctx, cancel := context.WithTimeout(client.Ctx(), retryPause)
	defer cancel()
	_, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(false))
	if err == nil {
		return ""
	}
	return " (" + status.Convert(err).Message() + ")"
}

func isTransient(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	// A member that is stopping or campaigning passes on some of Raft's errors without a code.
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Unknown ||
		errors.Is(err, rpctypes.ErrTooManyRequests)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
