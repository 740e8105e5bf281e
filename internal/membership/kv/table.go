package kv

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
)

// EntryOverhead is charged per entry, so that empty ones also fill a table.
const EntryOverhead = 64

// A Table holds the contents of a memory store or a server. It takes ownership
// of the values that it is given and never alters one, so readers share them.
type Table struct {
	capacity int

	mu      sync.Mutex
	used    int
	values  map[string][]byte
	queues  map[string][][]byte // never empty; only PyTorch's clients make them
	watches map[string]*watch
}

// watch wakes those who wait for one key, and nobody else.
type watch struct {
	changed chan struct{}
	waiters int
}

// NewTable returns an empty table that holds at most capacity bytes.
func NewTable(capacity int) *Table {
	return &Table{
		capacity: capacity,
		values:   map[string][]byte{},
		queues:   map[string][][]byte{},
		watches:  map[string]*watch{},
	}
}

func footprint(key string, value []byte) int { return EntryOverhead + len(key) + len(value) }

// Apply makes an edit and returns the value that key holds afterwards.
func (t *Table) Apply(key string, change Edit) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	held, present := t.values[key]
	next, write, err := change(held, present)
	if err != nil || !write {
		return next, err
	}
	growth := footprint(key, next)
	if present {
		growth -= footprint(key, held)
	}
	if err := t.reserve(growth); err != nil {
		return nil, err
	}
	t.values[key] = next
	t.wake(key)
	return next, nil
}

func (t *Table) reserve(growth int) error {
	if t.used+growth > t.capacity {
		return Full(t.capacity)
	}
	t.used += growth
	return nil
}

// Lookup returns the value of key, or nil if it is absent.
func (t *Table) Lookup(key string) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.values[key]
}

// Remove deletes key and reports whether it was set.
func (t *Table) Remove(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, present := t.values[key]
	if present {
		t.used -= footprint(key, value)
		delete(t.values, key)
		t.wake(key)
	}
	return present
}

// RemoveAllExcept deletes every key that does not start with prefix, and all queues.
func (t *Table) RemoveAllExcept(prefix string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.queues)
	maps.DeleteFunc(t.values, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
	t.used = 0
	for key, value := range t.values {
		t.used += footprint(key, value)
	}
}

// Keys returns the keys that hold a value, in no order.
func (t *Table) Keys() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.values))
}

// HasAll reports whether all the keys are set.
func (t *Table) HasAll(keys []string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(keys, func(key string) bool { return !t.has(key) })
}

// has counts queues as keys, because that is how PyTorch's blocking pop waits.
func (t *Table) has(key string) bool {
	_, present := t.values[key]
	return present || len(t.queues[key]) > 0
}

// AwaitAll returns once each of the keys has been set.
func (t *Table) AwaitAll(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if _, err := t.Await(ctx, key, AnyValue); err != nil {
			return err
		}
	}
	return nil
}

// AnyValue makes Await accept whatever value comes.
func AnyValue([]byte) bool { return true }

// Await returns the value of key once there is one that satisfies ready.
func (t *Table) Await(ctx context.Context, key string, ready func([]byte) bool) ([]byte, error) {
	return t.AwaitAny(ctx, key, func(value []byte) bool { return t.has(key) && ready(value) })
}

// AwaitAny also offers ready the nil of an absent key.
func (t *Table) AwaitAny(ctx context.Context, key string, ready func([]byte) bool) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for !ready(t.values[key]) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		w := t.watches[key]
		if w == nil {
			w = &watch{changed: make(chan struct{})}
			t.watches[key] = w
		}
		w.waiters++
		t.mu.Unlock()
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
		t.mu.Lock()
		if w.waiters--; w.waiters == 0 && t.watches[key] == w {
			delete(t.watches, key)
		}
	}
	return t.values[key], nil
}

func (t *Table) wake(key string) {
	if w := t.watches[key]; w != nil {
		close(w.changed)
		delete(t.watches, key)
	}
}

// Push appends value to a queue.
func (t *Table) Push(key string, value []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.reserve(footprint(key, value)); err != nil {
		return err
	}
	t.queues[key] = append(t.queues[key], value)
	t.wake(key)
	return nil
}

// Pop returns the head of a queue and the length that the queue had.
func (t *Table) Pop(key string) (head []byte, length int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.queues[key]
	if len(queue) == 0 {
		return nil, 0
	}
	head, queue[0] = queue[0], nil
	t.used -= footprint(key, head)
	if t.queues[key] = queue[1:]; len(queue) == 1 {
		delete(t.queues, key)
	}
	return head, len(queue)
}

// QueueLen returns the length of a queue.
func (t *Table) QueueLen(key string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queues[key])
}

// Used returns how much of its capacity the table has filled.
func (t *Table) Used() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.used
}

// Watched returns the number of keys for which somebody waits.
func (t *Table) Watched() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.watches)
}
