package msgstore

import (
	"context"
	"errors"
	"sync"

	"github.com/goc10d/goc10d/c10d/store"
)

// Serve answers the other ranks from s, until they have all left or m is closed.
func Serve(m Messenger, s store.Store) {
	serving, stop := context.WithCancel(context.Background())
	defer stop()
	type call struct{ peer, tag int }
	var running sync.Map // from call to context.CancelFunc
	for {
		var r request
		peer, tag, err := receive(m, anySource, requestTag, &r)
		if err != nil {
			return
		}
		if r.Method == withdraw {
			if cancel, found := running.Load(call{peer, tag}); found {
				cancel.(context.CancelFunc)()
			}
			continue
		}
		ctx, cancel := context.WithCancel(serving)
		running.Store(call{peer, tag}, cancel)
		go func() {
			defer cancel()
			defer running.Delete(call{peer, tag})
			_ = send(m, peer, tag, tag, r.apply(ctx, s)) // fails only with the messenger, which ends the loop too
		}()
	}
}

func (r request) apply(ctx context.Context, s store.Store) (answer reply) {
	var err error
	switch r.Method {
	case set:
		err = s.Set(ctx, r.Keys[0], r.Value)
	case get:
		answer.Value, err = s.Get(ctx, r.Keys[0])
	case add:
		answer.Number, err = s.Add(ctx, r.Keys[0], r.Delta)
	case compareAndSet:
		answer.Value, err = s.CompareAndSet(ctx, r.Keys[0], r.Expected, r.Value)
	case wait:
		err = s.Wait(ctx, r.Keys...)
	case check:
		answer.Yes, err = s.Check(ctx, r.Keys...)
	case remove:
		answer.Yes, err = s.Delete(ctx, r.Keys[0])
	}
	if err != nil {
		answer.Err, answer.Limit = err.Error(), errors.Is(err, store.ErrLimit)
	}
	return answer
}
