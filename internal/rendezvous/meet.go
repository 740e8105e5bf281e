package rendezvous

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
)

// Each meeting of a name is a numbered round with keys of its own. A rank takes
// its seat, compares its terms with those of the first to come, and counts
// itself. The round ends with one verdict, which all members return: the last
// to come, the first to see a conflict or the first to give up proposes it, and
// the first proposal wins.
//
// The number of the current round is in the store, since members differ in what
// they have met before. A round that ended in a conflict or a loss stays current,
// so that latecomers get its verdict too; a rank that has already sat in it moves on.
const (
	currentRoundKey = "round"

	termsKey    = "terms"
	arrivedKey  = "arrived"
	quittersKey = "quitters"
	verdictKey  = "verdict"

	// farewell bounds what a rank does for the others after its meeting has failed.
	farewell = 3 * time.Second
)

// Meet returns once all size ranks of the group called name have called it on
// s. Its result is a part of s that no other meeting shares, even one of the
// same name. A rank makes the same number of requests whatever the size.
//
// Ranks that differ in size or agree all get [ErrDisagree]. When the context of
// one ends, all get that context's error and a [*MissingError]; to tell the
// others, that rank may use the store for a moment longer.
func Meet(ctx context.Context, s store.Store, name string, rank, size int, agree string) (store.Store, error) {
	m, err := newMeeting(s, name, rank, size, agree)
	if err != nil {
		return nil, err
	}
	return m.hold(ctx)
}

func newMeeting(s store.Store, name string, rank, size int, agree string) (*meeting, error) {
	if size > maxSize || rank < 0 || rank >= size {
		return nil, fmt.Errorf("no rank %d in a group of %d, of at most %d", rank, size, maxSize)
	}
	// A digest keeps any name short, and apart from every other.
	digest := sha256.Sum256([]byte(name))
	return &meeting{
		group:  store.Prefixed(s, fmt.Sprintf("group/%x", digest[:16])),
		terms:  terms{Rank: rank, Size: size, Agree: strconv.Quote(agree)},
		seated: func(context.Context) error { return nil },
	}, nil
}

func (m *meeting) hold(ctx context.Context) (store.Store, error) {
	v, err := m.attend(ctx)
	if err != nil && ctx.Err() != nil && m.round != nil {
		v, err = m.giveUp(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("waiting for %d ranks: %w", m.Size, err)
	}
	if v.Conflict != "" && m.Rank == 0 {
		m.awaitLatecomers(ctx)
	}
	if err := v.err(); err != nil {
		return nil, err
	}
	return store.Prefixed(m.round, "data"), nil
}

type meeting struct {
	terms
	group  store.Store
	round  store.Store // nil until the round's number is known
	number int
	// seated runs once this rank holds its seat, before it counts as arrived.
	seated func(context.Context) error
}

func seatKey(rank int) string { return "seat/" + strconv.Itoa(rank) }

// waitingKey says that a rank has done its part of the round.
func waitingKey(rank int) string { return "waiting/" + strconv.Itoa(rank) }

func (m *meeting) attend(ctx context.Context) (verdict, error) {
	self := newClaimant()
	holder, err := m.takeSeat(ctx, self)
	if err != nil {
		return verdict{}, err
	}
	first, err := propose(ctx, m.round, termsKey, m.terms)
	if err != nil {
		return verdict{}, err
	}
	conflict := first.conflictWith(m.terms)
	if conflict == "" && holder != self {
		conflict = describeRivals(m.Rank, holder, self)
	}
	if conflict != "" {
		// Whatever the others have settled on, it does not include this rank.
		v := verdict{Conflict: conflict}
		_, err := m.settle(ctx, v)
		return v, err
	}
	if err := m.seated(ctx); err != nil {
		return verdict{}, err
	}
	arrived, err := m.round.Add(ctx, arrivedKey, 1)
	switch {
	case err != nil:
		return verdict{}, err
	case arrived == int64(m.Size):
		return m.conclude(ctx, verdict{})
	}
	_ = m.round.Set(ctx, waitingKey(m.Rank), nil) // the Get reports a store that fails
	return decode[verdict](m.round.Get(ctx, verdictKey))
}

// takeSeat finds this rank's round and returns who holds its seat there.
func (m *meeting) takeSeat(ctx context.Context, self claimant) (claimant, error) {
	current, err := m.group.Add(ctx, currentRoundKey, 0)
	if err != nil {
		return "", err
	}
	for m.number = int(current); ; m.number++ {
		m.round = store.Prefixed(m.group, strconv.Itoa(m.number))
		holder, err := self.claim(ctx, m.round, seatKey(m.Rank))
		if err != nil || holder == self {
			return holder, err
		}
		if over, err := m.round.Check(ctx, verdictKey); !over {
			return holder, err
		}
	}
}

// conclude settles the round for good. The next one becomes current first, so
// that whoever has seen the verdict cannot meet in this one again.
func (m *meeting) conclude(ctx context.Context, v verdict) (verdict, error) {
	next := []byte(strconv.Itoa(m.number + 1))
	for current := m.number; ; {
		held, err := m.group.CompareAndSet(ctx, currentRoundKey, []byte(strconv.Itoa(current)), next)
		if current, err = decode[int](held, err); err != nil {
			return verdict{}, err
		}
		if current > m.number {
			return m.settle(ctx, v)
		}
	}
}

// settle proposes v and returns the verdict that won.
func (m *meeting) settle(ctx context.Context, v verdict) (verdict, error) {
	v, err := propose(ctx, m.round, verdictKey, v)
	if err != nil {
		return v, err
	}
	// PyTorch's older server wakes nobody for a CompareAndSet. The verdict
	// stands even if this fails: rank 0 may have read it and left.
	_ = m.round.Set(ctx, verdictKey, encode(v))
	return v, nil
}

// giveUp ends the round after ended has. Deadlines tend to pass together, so
// only the first to give up looks for the missing, and the rest read its verdict.
func (m *meeting) giveUp(ended context.Context) (v verdict, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), farewell)
	defer cancel()
	if lost, ok := errors.AsType[*LostError](context.Cause(ended)); ok {
		loss := verdict{Lost: &lost.Rank}
		if first, err := m.settle(ctx, loss); err == nil && first.err() != nil {
			return first, nil
		}
		return loss, nil
	}
	quitters, err := m.round.Add(ctx, quittersKey, 1)
	switch {
	case err == nil && quitters > 1:
		v, err = decode[verdict](m.round.Get(ctx, verdictKey))
	case err == nil:
		v = verdict{Quitter: &m.Rank, Canceled: errors.Is(ended.Err(), context.Canceled)}
		v.Missing, err = m.missing(ctx, seatKey, 0, m.Size)
		if err == nil && len(v.Missing) == 0 { // then one is stuck on its way from its seat
			v.Missing, err = m.missing(ctx, waitingKey, 0, m.Size)
		}
		if err == nil {
			v, err = m.conclude(ctx, v)
		}
	}
	if err != nil {
		// Only the text: the farewell's own deadline must not pass for the caller's.
		return v, fmt.Errorf("%w, and the store did not say who is missing (%s)", ended.Err(), err.Error())
	}
	if v.Quitter != nil {
		v.Canceled = errors.Is(ended.Err(), context.Canceled)
	}
	return v, nil
}

// missing bisects the ranks from low up to high, which is quick when few are missing.
func (m *meeting) missing(ctx context.Context, key func(int) string, low, high int) ([]int, error) {
	switch all, err := m.round.Check(ctx, m.keysOfOthers(key, low, high)...); {
	case all || err != nil:
		return nil, err
	case high-low == 1:
		return []int{low}, nil
	}
	middle := (low + high) / 2
	below, err := m.missing(ctx, key, low, middle)
	if err != nil {
		return nil, err
	}
	above, err := m.missing(ctx, key, middle, high)
	return append(below, above...), err
}

func (m *meeting) keysOfOthers(key func(int) string, low, high int) []string {
	var keys []string
	for rank := low; rank < high; rank++ {
		if rank != m.Rank {
			keys = append(keys, key(rank))
		}
	}
	return keys
}

// awaitLatecomers keeps rank 0, with which the store may go, until the ranks
// that started a little later have heard of the conflict too.
func (m *meeting) awaitLatecomers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	_ = m.round.Wait(ctx, m.keysOfOthers(seatKey, 0, m.Size)...)
}
