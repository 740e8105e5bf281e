package rendezvous

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
)

// Claim stores record as JSON unless key is set already, and returns what key then holds.
func Claim[T any](ctx context.Context, s store.Store, key string, record T) (T, error) {
	return Decode[T](s.CompareAndSet(ctx, key, nil, Encode(record)))
}

// Encode takes a record of numbers and strings, which cannot fail.
func Encode(record any) []byte {
	data, _ := json.Marshal(record)
	return data
}

// Decode takes the results of a call to a store.
func Decode[T any](data []byte, err error) (record T, _ error) {
	if err != nil {
		return record, err
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, fmt.Errorf("the store holds %.40q where a record of ours belongs: %w", data, err)
	}
	return record, nil
}

// Owner says which process, and which call in it, has claimed a rank.
type Owner struct{ Process, Call string }

// NewOwner returns an owner that differs from every other.
func NewOwner() Owner {
	host, _ := os.Hostname() // it only adorns an error
	return Owner{fmt.Sprintf("process %d on %q", os.Getpid(), host), rand.Text()}
}

// Conflict returns an error unless first, who has claimed the rank, is o.
func (o Owner) Conflict(first Owner, rank int) error {
	if first == o {
		return nil
	}
	return fmt.Errorf("%w: both %s and %s claim rank %d: give each process its own rank, and each job its own store",
		fault.ErrMismatch, first.Process, o.Process, rank)
}
