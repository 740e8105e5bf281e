package rendezvous

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/goc10d/goc10d/c10d/store"
)

// terms are what one rank takes its group to be.
type terms struct {
	Rank, Size int
	Agree      string // quoted, since JSON would alter text that is not UTF-8
}

// conflictWith returns "" if the two ranks agree.
func (t terms) conflictWith(u terms) string {
	if u.Rank < t.Rank {
		t, u = u, t
	}
	switch {
	case t.Size != u.Size && t.Agree != u.Agree:
		return fmt.Sprintf("rank %d has size %d and %s, rank %d has size %d and %s",
			t.Rank, t.Size, t.Agree, u.Rank, u.Size, u.Agree)
	case t.Size != u.Size:
		return fmt.Sprintf("rank %d has size %d, rank %d has size %d", t.Rank, t.Size, u.Rank, u.Size)
	case t.Agree != u.Agree:
		return fmt.Sprintf("rank %d has %s, rank %d has %s", t.Rank, t.Agree, u.Rank, u.Agree)
	}
	return ""
}

// verdict is how a round ended. The zero verdict says that all met.
type verdict struct {
	Conflict string `json:",omitempty"`
	Quitter  *int   `json:",omitempty"` // the rank that gave up
	Canceled bool   `json:",omitempty"` // and not for its deadline
	Lost     *int   `json:",omitempty"` // the rank that went away
	Missing  []int  `json:",omitempty"`
	Met      bool   `json:",omitempty"` // as in a MissingError
	Words    string `json:",omitempty"` // of the quitter's backend
}

func (v verdict) err() error {
	if v.Conflict != "" {
		return fmt.Errorf("%w: %s", ErrDisagree, v.Conflict)
	}
	if v.Lost != nil {
		return &LostError{*v.Lost}
	}
	if v.Quitter == nil {
		return nil
	}
	cause := context.DeadlineExceeded
	if v.Canceled {
		cause = context.Canceled
	}
	if len(v.Missing) == 0 {
		return fmt.Errorf("rank %d gave up just as the last rank arrived: %w", *v.Quitter, cause)
	}
	return fmt.Errorf("%w before rank %d gave up: %w", &MissingError{Ranks: v.Missing, Met: v.Met}, *v.Quitter, cause)
}

// propose stores value unless key has one, and returns what key then holds.
func propose[T terms | verdict](ctx context.Context, s store.Store, key string, value T) (T, error) {
	return decode[T](s.CompareAndSet(ctx, key, nil, encode(value)))
}

func encode[T terms | verdict](value T) []byte {
	data, _ := json.Marshal(value) // these types cannot fail
	return data
}

// decode takes the results of a call to a store.
func decode[T any](data []byte, err error) (T, error) {
	var value T
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("the store holds %.40q where a meeting's record belongs: %w", data, err)
	}
	return value, nil
}
