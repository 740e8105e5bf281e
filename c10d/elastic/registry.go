package elastic

import (
	"context"
	"net"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// A Registry is where the members of one run of a job find each other. It holds one record, whose
// bytes it need not understand, and a lease for each member. Package elastictest checks an implementation.
//
// Its methods may be called from several goroutines at once. They keep trying until their
// context ends, and return another error only if the registry is lost for good.
type Registry interface {
	// Watch returns the record once it differs from old. It is empty until it is first set, and
	// never returns to an earlier value.
	Watch(ctx context.Context, old []byte) ([]byte, error)
	// CompareAndSet stores desired if the record is expected, and returns the record afterwards. It is linearizable.
	CompareAndSet(ctx context.Context, expected, desired []byte) ([]byte, error)
	// KeepAlive grants a lease, and renews it in the background until revoke is called. The lease
	// also ends, for good, once this process has been silent for ttl. The context governs this call only.
	KeepAlive(ctx context.Context, lease string, ttl time.Duration) (revoke func(), err error)
	// WaitExpired returns once a lease that was granted has ended.
	WaitExpired(ctx context.Context, lease string) error
	// LocalAddr returns the address from which this host reaches the registry. The member listens on its IP address.
	LocalAddr() net.Addr
}

// StoreRegistry keeps the membership of a job in a [store.Server], which notices a process's death
// at once. The client stays the caller's to close.
func StoreRegistry(client *store.Client, job string) Registry {
	return storeRegistry{tcpstore.Unwrap(client), job}
}

type storeRegistry struct {
	client *tcpstore.Client
	job    string
}

func (s storeRegistry) Watch(ctx context.Context, old []byte) ([]byte, error) {
	return s.client.WaitChange(ctx, generation.RecordKey(s.job), old)
}

func (s storeRegistry) CompareAndSet(ctx context.Context, expected, desired []byte) ([]byte, error) {
	return s.client.CompareAndSet(ctx, generation.RecordKey(s.job), expected, desired)
}

func (s storeRegistry) KeepAlive(ctx context.Context, lease string, ttl time.Duration) (func(), error) {
	return s.client.KeepAlive(ctx, generation.LeaseKey(s.job, lease), ttl)
}

func (s storeRegistry) WaitExpired(ctx context.Context, lease string) error {
	_, err := s.client.WaitChange(ctx, generation.LeaseKey(s.job, lease), []byte(tcpstore.Alive))
	return err
}

func (s storeRegistry) LocalAddr() net.Addr { return s.client.LocalAddr() }
