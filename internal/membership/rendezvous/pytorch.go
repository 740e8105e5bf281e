package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/goc10d/goc10d/c10d/store"
)

// PyTorch is the major version of the PyTorch whose group a rank joins, or 0 in a job of our own.
type PyTorch int

const (
	pytorch1 PyTorch = 1 // 1.13
	pytorch2 PyTorch = 2 // 2.14 and later
)

// release matches the start of torch.__version__, as in 1.13.0a0 or 2.14.1+cpu.
var release = regexp.MustCompile(`^(\d+)\.(\d+)(?:$|[.+a-z])`)

func (p *Plan) resolvePyTorch(given string, env environment) error {
	s := setting{"Config.PyTorch", strings.TrimSpace(given)}
	if !s.isSet() {
		s = env.first("C10D_PYTORCH")
	}
	if !s.isSet() {
		return nil
	}
	switch p.PyTorch = parsePyTorch(s.value); {
	case p.PyTorch == 0:
		return fmt.Errorf("%v: want the peers' torch.__version__, which must be 1.13, or 2.14 or a later 2.x", s)
	case p.Backend != "auto" && p.Backend != "gloo":
		return fmt.Errorf("%v needs the backend gloo, not %.100q", s, p.Backend)
	case p.PyTorch == pytorch1 && p.store == nil && p.path == "":
		return fmt.Errorf("%v: the TCPStore of that version speaks an older protocol, so use a file store: "+
			"give all ranks the same file:///PATH, as Config.InitMethod and as init_method", s)
	case !p.HasAddress():
		return p.NoAddress()
	}
	p.Backend = "gloo"
	return nil
}

func parsePyTorch(version string) PyTorch {
	match := release.FindStringSubmatch(version)
	if match == nil {
		return 0
	}
	switch minor, _ := strconv.Atoi(match[2]); {
	case match[1] == "1" && minor == 13:
		return pytorch1
	case match[1] == "2" && minor >= 14:
		return pytorch2
	}
	return 0
}

// joinPyTorch reaches the store that PyTorch's rank 0 serves, which waits until all ranks have announced themselves.
func (p Plan) joinPyTorch(ctx context.Context) (*Conn, error) {
	client, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := client.Announce(ctx); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return p.conn(client, func(context.Context) error { return client.Close() }), nil
}

// pytorchPrefix is the one that init_process_group gives the keys of the default group.
const pytorchPrefix = "default_pg"

// GlooStore returns the part of the job's store in which the group's Gloo ranks leave their addresses.
func (v PyTorch) GlooStore(s store.Store) store.Store {
	if v == pytorch1 {
		return store.Prefixed(s, "0/0") // the group, and its Gloo context
	}
	return store.Prefixed(s, "0//cpu//0")
}

// Conclude does what init_process_group does once Gloo has linked the ranks.
func (v PyTorch) Conclude(ctx context.Context, s store.Store, rank, size int) error {
	if v != pytorch1 {
		return nil
	}
	const barrier, pollPause = "store_based_barrier_key:1", 10 * time.Millisecond
	arrived, err := s.Add(ctx, barrier, 1)
	for err == nil && arrived < int64(size) {
		time.Sleep(pollPause)
		arrived, err = s.Add(ctx, barrier, 0)
	}
	if err != nil {
		return fmt.Errorf("waiting at PyTorch's barrier: %w", err)
	}
	if rank != 0 {
		return nil
	}
	// The others wait for a number from which to count their calls. It only labels their logs.
	return s.Set(ctx, "0/SEQ_NUM_STORE_KEY", make([]byte, 8))
}
