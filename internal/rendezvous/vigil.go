package rendezvous

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/vigil"
)

const (
	// lostKey holds the first rank of a round whose connection broke.
	lostKey = "lost"
	// newsDelay is how much later than a backend the store may tell of a death.
	newsDelay = 250 * time.Millisecond
)

// MeetAndLink is [Meet], followed by link on its result, for ranks that have no
// other way to learn of a death. If the store's server can tell that a rank
// died between taking its seat and the end of link, the others get a [*LostError].
func MeetAndLink(ctx context.Context, s store.Store, name string, rank, size int, agree string,
	link func(context.Context, store.Store) error,
) error {
	m, err := newMeeting(s, name, rank, size, agree)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var endVigil func()
	m.seated = func(ctx context.Context) (err error) {
		endVigil, err = vigil.Keep(ctx, m.round, lostKey, []byte(strconv.Itoa(rank)), func(value []byte) {
			if dead, err := strconv.Atoi(string(value)); err == nil {
				cancel(&LostError{dead})
			}
		})
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		return err
	}
	own, err := m.hold(ctx)
	if endVigil != nil {
		defer endVigil()
	}
	if err != nil {
		return err
	}
	if err = link(ctx, own); err == nil || endVigil == nil {
		return err
	}
	// The backend may have met a rank that only gave up after the one that died.
	select {
	case <-ctx.Done():
	case <-time.After(newsDelay):
	}
	if lost, ok := errors.AsType[*LostError](context.Cause(ctx)); ok {
		return lost
	}
	return err
}
