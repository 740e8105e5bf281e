package rendezvous

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	"github.com/goc10d/goc10d/c10d/store"
)

// claimant says which process, and which call in it, holds a rank's seat.
type claimant string

func newClaimant() claimant {
	host, _ := os.Hostname() // it only adorns an error
	return claimant(fmt.Sprintf("process %d on %q#%s", os.Getpid(), host, rand.Text()))
}

// claim takes the seat under key if it is free, and returns who holds it.
func (c claimant) claim(ctx context.Context, s store.Store, key string) (claimant, error) {
	holder, err := s.CompareAndSet(ctx, key, nil, []byte(c))
	return claimant(holder), err
}

func (c claimant) String() string {
	process, _, _ := strings.Cut(string(c), "#")
	return process
}

func describeRivals(rank int, first, second claimant) string {
	return fmt.Sprintf("both %v and %v claim rank %d: give each process its own rank, "+
		"and each job its own store", first, second, rank)
}
