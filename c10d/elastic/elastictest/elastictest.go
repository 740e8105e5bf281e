// Package elastictest checks implementations of [elastic.Registry].
package elastictest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/tensor"
)

const (
	// timeout bounds every wait. It is reached only by a test that fails.
	timeout = time.Minute
	// moment is how long a call that must go on waiting is watched.
	moment = 100 * time.Millisecond
	ttl    = time.Second
)

// An Opener connects to the registry of a job, as one more process would. A job's name is new to each test.
// After disconnect, which may be repeated, the registry hears nothing more through that connection.
type Opener func(t *testing.T, job string) (_ elastic.Registry, disconnect func())

// TestRegistry checks all that [elastic.Registry] promises, and runs a job on it. It takes some seconds.
func TestRegistry(t *testing.T, open Opener) {
	for name, test := range map[string]func(suite){
		"CompareAndSet": testCompareAndSet, "Atomicity": testAtomicity, "Watch": testWatch, "JobsApart": testJobsApart,
		"Revoke": testRevoke, "Silence": testSilence, "LocalAddr": testLocalAddr, "Job": testJob,
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			test(suite{t, ctx, open, fmt.Sprint(name, "-", time.Now().UnixNano())})
		})
	}
}

type suite struct {
	*testing.T
	ctx    context.Context //nolint:containedctx // it lasts as long as the test
	opener Opener
	job    string
}

func (s suite) open() elastic.Registry {
	r, disconnect := s.opener(s.T, s.job)
	s.Cleanup(disconnect)
	return r
}

func (s suite) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s suite) compareAndSet(r elastic.Registry, expected, desired, want string) {
	s.Helper()
	got, err := r.CompareAndSet(s.ctx, []byte(expected), []byte(desired))
	if s.must(err); string(got) != want {
		s.Fatalf("CompareAndSet(%.20q, %.20q) left %.20q, want %.20q", expected, desired, got, want)
	}
}

// staysWaiting checks that a call is still waiting after d, and then ends with its context.
func (s suite) staysWaiting(what string, d time.Duration, call func(context.Context) error) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, d)
	defer cancel()
	if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() == nil {
		s.Fatalf("%s returned %v, want it to wait for its deadline", what, err)
	}
}

func testCompareAndSet(s suite) {
	a, b, large := s.open(), s.open(), strings.Repeat("\x00\xff", 128<<10)
	s.compareAndSet(a, "absent", "first", "")
	s.compareAndSet(a, "", "first", "first")
	s.compareAndSet(b, "", "second", "first")
	s.compareAndSet(b, "other", "second", "first")
	s.compareAndSet(b, "first", large, large)
	s.compareAndSet(a, "first", "third", large)
}

func testAtomicity(s suite) {
	const writers, each = 4, 25
	var writing sync.WaitGroup
	for writer := range writers {
		r := s.open()
		writing.Go(func() {
			var held []byte
			for won := 0; won < each; {
				desired := string(held) + strconv.Itoa(writer)
				var err error
				if held, err = r.CompareAndSet(s.ctx, held, []byte(desired)); err != nil {
					s.Error(err)
					return
				} else if strings.HasPrefix(string(held), desired) { // others may have written since a lost answer
					won++
				}
			}
		})
	}
	writing.Wait()
	record, err := s.open().Watch(s.ctx, nil)
	if s.must(err); len(record) != writers*each {
		s.Fatalf("%d writes have succeeded, and the record shows %d", writers*each, len(record))
	}
}

func testWatch(s suite) {
	a, b := s.open(), s.open()
	for _, change := range [][2]string{{"", "first"}, {"first", "second"}} {
		old := []byte(change[0])
		s.staysWaiting("Watch of the current record", moment, func(ctx context.Context) error {
			_, err := a.Watch(ctx, old)
			return err
		})
		var writing sync.WaitGroup
		writing.Go(func() {
			time.Sleep(moment)
			_, _ = b.CompareAndSet(s.ctx, old, []byte(change[1])) // the watch shows a failure
		})
		got, err := a.Watch(s.ctx, old)
		if writing.Wait(); err != nil || string(got) != change[1] {
			s.Fatalf("Watch returned %q and %v, want %q", got, err, change[1])
		}
	}
}

func testJobsApart(s suite) {
	s.compareAndSet(s.open(), "", "ours", "ours")
	for _, suffix := range []string{"2", "/record", "/../" + s.job} {
		other := s
		other.job += suffix
		other.compareAndSet(other.open(), "", "theirs", "theirs")
	}
}

func testRevoke(s suite) {
	a, b := s.open(), s.open()
	granting, cancel := context.WithCancel(s.ctx)
	revoke, err := a.KeepAlive(granting, "revoked", time.Hour)
	cancel()
	s.must(err)
	s.staysWaiting("WaitExpired", moment, func(ctx context.Context) error { return b.WaitExpired(ctx, "revoked") })
	time.AfterFunc(moment, revoke)
	s.must(b.WaitExpired(s.ctx, "revoked"))
	s.must(a.WaitExpired(s.ctx, "revoked"))
}

func testSilence(s suite) {
	a, disconnect := s.opener(s.T, s.job)
	defer disconnect()
	b := s.open()
	revoke, err := a.KeepAlive(s.ctx, "silent", ttl)
	s.must(err)
	defer revoke()
	s.staysWaiting("WaitExpired of a lease that is renewed", 3*ttl, func(ctx context.Context) error { return b.WaitExpired(ctx, "silent") })
	disconnect()
	s.must(b.WaitExpired(s.ctx, "silent"))
}

func testLocalAddr(s suite) {
	local, err := netip.ParseAddrPort(fmt.Sprint(s.open().LocalAddr()))
	s.must(err)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(local.Addr(), 0).String())
	s.must(err)
	s.must(listener.Close())
}

// testJob has one of three members drop out halfway.
func testJob(s suite) {
	const members, steps = 3, 10
	var running sync.WaitGroup
	for member := range members {
		cfg := elastic.Config{Min: 2, Max: members, Registry: s.open(), Leave: s.ctx.Done(), Group: c10d.Config{Backend: "threaded"}}
		running.Go(func() {
			ctx, cancel := context.WithCancel(s.ctx)
			defer cancel()
			state := &elastic.State{}
			err := elastic.Run(ctx, cfg, state, func(ctx context.Context, g *elastic.Generation) error {
				for ; state.Step < steps; state.Step++ {
					if member == 0 && state.Step == steps/2 {
						cancel()
						return ctx.Err()
					}
					if err := g.AllReduce(ctx, tensor.Of([]int{1}), c10d.Sum); err != nil {
						return err
					}
				}
				return nil
			})
			if member > 0 && (err != nil || state.Step != steps) {
				s.Errorf("member %d ended at step %d of %d: %v", member, state.Step, steps, err)
			}
		})
	}
	running.Wait()
}
