package membership

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// The keys of a round. Those that end in a slash exist for each rank.
const (
	rankKey      = "rank/" // the rendezvous.Owner
	settingsKey  = "settings"
	arrivedKey   = "arrived" // a counter
	readyKey     = "ready"   // all have arrived
	presentKey   = "present" // a counter of those that have seen readyKey, if ranks may be restarted
	liveKey      = "live"    // all are present
	connectedKey = "connected"
	outcomeKey   = "outcome"

	aliveKey   = "alive/"   // it has answered after a deadline
	waitingKey = "waiting/" // and was waiting for another rank then
	lateKey    = "late"

	writtenKey  = "written/" // the keys that it wrote
	releasedKey = "released"
)

// deleting goes before the ID under a name's key, just before the key is deleted.
const deleting = "deleting "

// A Round is one attempt to form a group.
//
// The key of the group's name holds the ID of the round that members are arriving
// in. A failed round stays there, so that a member that comes late gets its outcome
// too, until all have come or one of them tries again.
type Round struct {
	// ID is the same on all members. IDs sort by age.
	ID string

	cfg         Config
	self, owner rendezvous.Owner // of this call, and of the first to claim its rank
	keys        *trackedStore
}

func (r *Round) own(key string) string { return key + strconv.Itoa(r.cfg.Rank) }

// nameKey uses a digest, which keeps any name short and apart from every other.
func (r *Round) nameKey() string {
	digest := sha256.Sum256([]byte(r.cfg.Name))
	return fmt.Sprintf("group/%x", digest[:16])
}

// claimRank enters the current round, or starts the next if this rank was in it and it is over.
// If replaced is not empty, it is the ID of the round that this call of Form has just left.
func (r *Round) claimRank(ctx context.Context, replaced string) error {
	id, err := r.currentID(ctx, replaced)
	for mayBeStale := r.restartable() && replaced == ""; err == nil && id != r.ID; mayBeStale = false {
		if r.owner == r.self {
			_, _ = r.keys.Delete(ctx, r.own(rankKey)) // nobody else would
		}
		r.ID, r.keys = id, &trackedStore{Store: store.Prefixed(r.cfg.Store, "round/"+id), written: map[string]bool{}}
		if r.owner, err = rendezvous.Claim(ctx, r.keys, r.own(rankKey), r.self); err != nil {
			return err
		}
		over, ended := "", false
		if r.owner != r.self || mayBeStale {
			if ended, err = r.keys.Check(ctx, outcomeKey); err != nil {
				return err
			}
		}
		if r.owner != r.self && ended {
			over = id
		}
		// The round may have been released meanwhile, which frees its name first.
		if id, err = r.currentID(ctx, over); err == nil && id == r.ID && mayBeStale {
			id, err = r.replaceIfStale(ctx, ended)
		}
	}
	return err
}

// currentID returns the ID under the name. It puts a new one there in place of none, or of over.
func (r *Round) currentID(ctx context.Context, over string) (string, error) {
	for {
		fresh := time.Now().UTC().Format("20060102T150405.000Z-") + strings.ToLower(rand.Text()[:8])
		id, err := r.cfg.Store.CompareAndSet(ctx, r.nameKey(), []byte(over), []byte(fresh))
		if over = string(id); strings.HasPrefix(over, deleting) {
			err = timeouts.Sleep(ctx, timeouts.RootCause) // if it is still there then, its writer has died
		} else if over != "" {
			return over, err
		}
		if err != nil {
			return "", err
		}
	}
}

// freeName deletes the name's key if it still holds this round. A store has no
// conditional delete, so the key is marked first, and nobody else writes it then.
func (r *Round) freeName(ctx context.Context) error {
	id, err := r.cfg.Store.CompareAndSet(ctx, r.nameKey(), []byte(r.ID), []byte(deleting+r.ID))
	if string(id) == deleting+r.ID {
		_, err = r.cfg.Store.Delete(ctx, r.nameKey())
	}
	return err
}

// Release says that this rank is done with the round's keys, and the last member
// to say so deletes them all. If the store fails, they stay.
func (r *Round) Release(ctx context.Context) {
	if r.keys == nil {
		return
	}
	s := r.keys.Store
	if s.Set(ctx, r.own(writtenKey), rendezvous.Encode(r.keys.writtenKeys())) != nil {
		return
	}
	if released, _ := s.Add(ctx, releasedKey, 1); released != int64(r.cfg.Size) || r.freeName(ctx) != nil {
		return
	}
	keys := []string{releasedKey}
	for rank := range r.cfg.Size {
		list := writtenKey + strconv.Itoa(rank)
		written, _ := rendezvous.Decode[[]string](s.Get(ctx, list))
		keys = append(append(keys, list), written...)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		_, _ = s.Delete(ctx, key)
	}
}

// maxTrackedKeys bounds the memory spent on a backend that keeps writing new keys.
const maxTrackedKeys = 1024

// trackedStore notes which keys a rank writes, and which it last waited for.
type trackedStore struct {
	store.Store
	awaited atomic.Pointer[[]string]

	mu      sync.Mutex
	written map[string]bool
}

func (s *trackedStore) track(key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.written) < maxTrackedKeys {
		s.written[key] = true
	}
	return key
}

func (s *trackedStore) writtenKeys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.written))
}

func (s *trackedStore) Set(ctx context.Context, key string, value []byte) error {
	return s.Store.Set(ctx, s.track(key), value)
}

func (s *trackedStore) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return s.Store.Add(ctx, s.track(key), delta)
}

func (s *trackedStore) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return s.Store.CompareAndSet(ctx, s.track(key), expected, desired)
}

func (s *trackedStore) Get(ctx context.Context, key string) ([]byte, error) {
	s.awaited.Store(&[]string{key})
	return s.Store.Get(ctx, key)
}

func (s *trackedStore) Wait(ctx context.Context, keys ...string) error {
	s.awaited.Store(new(slices.Clone(keys)))
	return s.Store.Wait(ctx, keys...)
}

// isWaiting reports whether a key that the rank last waited for is still absent.
func (s *trackedStore) isWaiting(ctx context.Context) bool {
	keys := s.awaited.Load()
	if keys == nil {
		return false
	}
	present, _ := s.Check(ctx, *keys...)
	return !present
}
