package store

import (
	"bytes"
	"context"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// testTimeout bounds what must happen; brief is a deadline that is meant to pass.
	testTimeout = time.Minute
	brief       = 20 * time.Millisecond
)

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func startServer(t *testing.T, opts ...Option) *Server {
	s := Serve(listen(t), opts...)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func dial(t *testing.T, s *Server, opts ...Option) *Client {
	c, err := Dial(asynctest.Within(t, testTimeout), s.Addr().String(), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func openFile(t *testing.T, path string, users int) *File {
	f, err := OpenFile(asynctest.Within(t, testTimeout), path, users)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store") }

func get(t *testing.T, s Store, key string) string {
	t.Helper()
	value, err := s.Get(asynctest.Within(t, testTimeout), key)
	require.NoError(t, err)
	return string(value)
}

func has(t *testing.T, s Store, keys ...string) bool {
	t.Helper()
	all, err := s.Check(asynctest.Within(t, testTimeout), keys...)
	require.NoError(t, err)
	return all
}

func set(t *testing.T, s Store, key, value string) {
	t.Helper()
	require.NoError(t, s.Set(asynctest.Within(t, testTimeout), key, []byte(value)))
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// kinds make two handles on one new store.
var kinds = map[string]func(*testing.T) (a, b Store){
	"memory": func(*testing.T) (a, b Store) {
		s := NewMemory()
		return s, s
	},
	"prefix": func(*testing.T) (a, b Store) {
		s := NewMemory()
		return Prefixed(Prefixed(s, "x"), "y"), Prefixed(s, "x/y")
	},
	"file": func(t *testing.T) (a, b Store) {
		path := tempPath(t)
		return openFile(t, path, 2), openFile(t, path, 2)
	},
	"tcp": func(t *testing.T) (a, b Store) {
		s := startServer(t)
		return dial(t, s), dial(t, s)
	},
}

func TestConformance(t *testing.T) {
	behaviours := map[string]func(t *testing.T, a, b Store){
		"a write is visible once it returns": testSetAndGet,
		"values are copied":                  testValuesAreCopied,
		"add counts in decimal":              testAdd,
		"compare and set":                    testCompareAndSet,
		"writes are atomic":                  testAtomicity,
		"delete":                             testDelete,
		"a wait holds up no other call":      testWaiting,
		"calls end with their context":       testContexts,
		"limits":                             testLimits,
	}
	for kind, open := range kinds {
		for name, test := range behaviours {
			t.Run(kind+"/"+name, func(t *testing.T) {
				a, b := open(t)
				test(t, a, b)
			})
		}
	}
}

func testSetAndGet(t *testing.T, a, b Store) {
	for _, key := range []string{"k", "", "-/k", "refcount/", "a b\x00\xff\n"} {
		assert.False(t, has(t, b, key))
		for _, value := range []string{"first", "", "\x00\xff"} {
			set(t, a, key, value)
			assert.True(t, has(t, b, key))
			assert.Equal(t, value, get(t, b, key))
		}
	}
	assert.True(t, has(t, b))
	assert.False(t, has(t, b, "k", "absent"))
}

func testValuesAreCopied(t *testing.T, a, _ Store) {
	value := []byte("kept")
	require.NoError(t, a.Set(t.Context(), "set", value))
	swapped, err := a.CompareAndSet(t.Context(), "swapped", nil, value)
	require.NoError(t, err)
	got, err := a.Get(t.Context(), "set")
	require.NoError(t, err)
	clear(value)
	clear(swapped)
	clear(got)
	assert.Equal(t, "kept", get(t, a, "set"))
	assert.Equal(t, "kept", get(t, a, "swapped"))
}

func testAdd(t *testing.T, a, b Store) {
	for _, step := range [][2]int64{{0, 0}, {1 << 40, 1 << 40}, {-1<<40 - 7, -7}} {
		sum, err := a.Add(t.Context(), "n", step[0])
		require.NoError(t, err)
		assert.Equal(t, step[1], sum)
	}
	assert.Equal(t, "-7", get(t, b, "n"))

	set(t, a, "word", "seven")
	_, err := a.Add(t.Context(), "word", 1)
	require.ErrorContains(t, err, "counter")
	assert.Equal(t, "seven", get(t, a, "word"))
}

func testCompareAndSet(t *testing.T, a, b Store) {
	for _, step := range []struct{ expected, desired, after string }{
		{"x", "y", ""}, {"x", "x", ""}, // absent
		{"", "1", "1"}, {"", "2", "1"}, {"0", "2", "1"}, {"1", "1", "1"}, {"1", "2", "2"},
	} {
		after, err := a.CompareAndSet(t.Context(), "k", []byte(step.expected), []byte(step.desired))
		require.NoError(t, err)
		assert.Equal(t, step.after, string(after), "%+v", step)
		assert.Equal(t, step.after != "", has(t, b, "k"), "%+v", step)
	}
}

func testAtomicity(t *testing.T, a, b Store) {
	const writers, adds = 8, 20
	var winners atomic.Int32
	g, ctx := errgroup.WithContext(asynctest.Within(t, testTimeout))
	for i := range writers {
		s, name := []Store{a, b}[i%2], []byte(strconv.Itoa(i))
		g.Go(func() error {
			winner, err := s.CompareAndSet(ctx, "winner", nil, name)
			if bytes.Equal(winner, name) {
				winners.Add(1)
			}
			for n := 0; n < adds && err == nil; n++ {
				_, err = s.Add(ctx, "n", 1)
			}
			return err
		})
	}
	require.NoError(t, g.Wait())
	assert.EqualValues(t, 1, winners.Load())
	assert.Equal(t, strconv.Itoa(writers*adds), get(t, a, "n"))
}

func testDelete(t *testing.T, a, b Store) {
	set(t, a, "k", "v")
	for _, want := range []bool{true, false} {
		deleted, err := b.Delete(t.Context(), "k")
		require.NoError(t, err)
		assert.Equal(t, want, deleted)
		assert.False(t, has(t, a, "k"))
	}
	set(t, a, "k", "again")
	assert.Equal(t, "again", get(t, b, "k"))
}

func testWaiting(t *testing.T, a, _ Store) {
	ctx := asynctest.Within(t, testTimeout)
	var value []byte
	got := background(func() (err error) {
		value, err = a.Get(ctx, "swapped")
		return err
	})
	waited := background(func() error { return a.Wait(ctx, "set", "added", "swapped") })

	set(t, a, "set", "v")
	_, err := a.Add(ctx, "added", 1)
	require.NoError(t, err)
	require.ErrorIs(t, a.Wait(asynctest.Within(t, brief), "set", "swapped"), context.DeadlineExceeded)
	assert.Empty(t, got)
	assert.Empty(t, waited)

	_, err = a.CompareAndSet(ctx, "swapped", nil, []byte("at last"))
	require.NoError(t, err)
	require.NoError(t, <-waited)
	require.NoError(t, <-got)
	assert.Equal(t, "at last", string(value))
	assert.NoError(t, a.Wait(ctx))
}

// everyCall calls each method of s, and returns the errors by name.
func everyCall(ctx context.Context, s Store, key string) map[string]error {
	errs := map[string]error{"Set": s.Set(ctx, key, nil), "Wait": s.Wait(ctx, key)}
	_, errs["Get"] = s.Get(ctx, key)
	_, errs["Add"] = s.Add(ctx, key, 1)
	_, errs["CompareAndSet"] = s.CompareAndSet(ctx, key, nil, nil)
	_, errs["Check"] = s.Check(ctx, key)
	_, errs["Delete"] = s.Delete(ctx, key)
	return errs
}

func assertEveryCallFails(ctx context.Context, t *testing.T, s Store, key string, want error) {
	t.Helper()
	for method, err := range everyCall(ctx, s, key) {
		assert.ErrorIs(t, err, want, method)
	}
}

func testContexts(t *testing.T, a, _ Store) {
	_, err := a.Get(asynctest.Within(t, brief), "k")
	require.ErrorIs(t, err, context.DeadlineExceeded)

	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(brief, cancel)
	require.ErrorIs(t, a.Wait(ctx, "k"), context.Canceled)
	assertEveryCallFails(ctx, t, a, "k", context.Canceled)

	assert.False(t, has(t, a, "k"))
	set(t, a, "k", "still usable")
	assert.Equal(t, "still usable", get(t, a, "k"))
}

func testLimits(t *testing.T, a, b Store) {
	ctx := asynctest.Within(t, testTimeout)
	assertEveryCallFails(ctx, t, a, strings.Repeat("k", kv.MaxKeyBytes+1), ErrLimit)
	require.ErrorIs(t, a.Set(ctx, "k", make([]byte, kv.MaxValueBytes+1)), ErrLimit)
	require.ErrorIs(t, a.Wait(ctx, make([]string, kv.MaxKeysPerCall+1)...), ErrLimit)

	key := strings.Repeat("k", kv.MaxKeyBytes)
	if p, ok := a.(prefixed); ok {
		key = key[len(p.prefix+p.inner.(prefixed).prefix):]
	}
	require.NoError(t, a.Set(ctx, key, make([]byte, kv.MaxValueBytes)))
	assert.Equal(t, kv.MaxValueBytes, len(get(t, b, key)))
}

func TestPrefixesKeepKeysApart(t *testing.T) {
	s := NewMemory()
	set(t, Prefixed(s, "a"), "k", "v")
	assert.False(t, has(t, Prefixed(s, "b"), "k"))
	assert.Equal(t, "v", get(t, s, "a/k"))
}

func TestATokenGuardsTheServer(t *testing.T) {
	s := startServer(t, WithToken("secret"))
	_, err := Dial(asynctest.Within(t, testTimeout), s.Addr().String())
	require.ErrorIs(t, err, ErrToken)
	set(t, dial(t, s, WithToken("secret")), "k", "v")
}

func TestAClosedServerIsLostToEveryCall(t *testing.T) {
	s := startServer(t)
	client := dial(t, s)
	require.NoError(t, s.Close())
	assertEveryCallFails(asynctest.Within(t, testTimeout), t, client, "k", ErrLost)
}

func TestALastWillPassesThroughPrefixesAndEmbedding(t *testing.T) {
	s := startServer(t)
	client := dial(t, s)
	wait := tcpstore.Watch(t.Context(), Prefixed(struct{ *Client }{client}, "job"), "lost", []byte("dead"))
	require.NoError(t, client.Close())
	_, err := wait()
	require.ErrorIs(t, err, ErrClosed)
	assert.Equal(t, "dead", get(t, dial(t, s), "job/lost"))
}

func TestWatchIsAGetOnOtherStores(t *testing.T) {
	s := NewMemory()
	wait := tcpstore.Watch(t.Context(), Prefixed(s, "job"), "lost", []byte("ignored"))
	require.NoError(t, s.Set(t.Context(), "job/lost", []byte("set")))
	value, err := wait()
	require.NoError(t, err)
	assert.Equal(t, "set", string(value))
}

func TestFullStoreRefusesWritesAndGoesOn(t *testing.T) {
	const capacity = 1000
	file := openFile(t, tempPath(t), 1)
	file.log.capacity = capacity
	for kind, s := range map[string]Store{
		"memory": memory{kv.NewTable(capacity)}, "file": file,
	} {
		t.Run(kind, func(t *testing.T) {
			large := make([]byte, capacity/2)
			require.NoError(t, s.Set(t.Context(), "first", large))
			require.ErrorIs(t, s.Set(t.Context(), "second", large), ErrLimit)
			set(t, s, "small", "fits")
			if kind != "file" {
				_, err := s.Delete(t.Context(), "first")
				require.NoError(t, err)
				assert.NoError(t, s.Set(t.Context(), "second", large))
			}
		})
	}
}

func TestCloseEndsPendingAndLaterCalls(t *testing.T) {
	for _, kind := range []string{"file", "tcp"} {
		t.Run(kind, func(t *testing.T) {
			s, _ := kinds[kind](t)
			ctx := asynctest.Within(t, testTimeout)
			waited := background(func() error { return s.Wait(ctx, "never") })
			has(t, s, "never")
			require.NoError(t, s.(interface{ Close() error }).Close())
			require.ErrorIs(t, <-waited, ErrClosed)
			assertEveryCallFails(ctx, t, s, "k", ErrClosed)
		})
	}
}
