package integration_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/bits"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// sourceConstant reads a size such as "8 << 10" from the C++, so that the tests follow it when it is tuned.
func sourceConstant(file, name string) int {
	source, err := os.ReadFile("../../csrc/" + file)
	match := regexp.MustCompile(`constexpr size_t ` + name + ` = (\d+)(?: << (\d+))?;`).FindSubmatch(source)
	if match == nil {
		panic(fmt.Sprint("no constant ", name, " in ", file, ": ", err))
	}
	number, _ := strconv.Atoi(string(match[1]))
	shift, _ := strconv.Atoi(string(match[2])) // 0 if there is none
	return number << shift
}

// switchPoints lists the bytes in a part at which the platform changes its algorithm or takes another step.
func (p platform) switchPoints(size int) []int {
	local := func(name string) int { return sourceConstant("local/segment.h", name) }
	inline, bcast, page := local("kInlineBytes"), local("kBcastBytes"), local("kPage")
	wait, step := sourceConstant("local/local_group.cc", "kBytesPerWait"), sourceConstant("local/local_group.cc", "kStepBytes")
	mailbox, peers := min(max(local("kMailboxesBytes")/size/page*page, page), bcast), max(size-1, 1)
	points := []int{
		0, inline / peers, inline,
		wait / peers, 8 * wait / peers, // the second is for ranks that outnumber the cores
		mailbox, bcast, size * mailbox, local("kOneWayBytes"),
		sourceConstant("core/step.h", "kAlwaysOneStep"), step / size, step,
	}
	if p.backend == "threaded" || p.backend == "shm" {
		return points
	}
	file := cmp.Or(map[string]string{"mpi": "mpi/backend.cc", "fabric": "fabric/backend.cc"}[p.backend], "gloo/links.cc")
	short, rounds := sourceConstant(file, "kShortBytes")/max(size/2, 1), bits.Len(uint(peers))
	sharded := rounds * sourceConstant("remote/exchanger.cc", "kBytesPerMessage") / max(size-2, 1)
	return append(points, sharded, short, short*size, sourceConstant(file, "kStepBytes")/size)
}

// scenarios draws a call for each of size ranks.
func (p platform) scenarios(size int) *rapid.Generator[[]scenario.Scenario] {
	points := p.switchPoints(size)
	return rapid.Custom(func(t *rapid.T) []scenario.Scenario {
		s := scenario.Scenario{
			Kind:  rapid.SampledFrom(scenario.Kinds).Draw(t, "kind"),
			DType: rapid.SampledFrom(scenario.DTypes).Draw(t, "dtype"),
			Root:  rapid.IntRange(0, size-1).Draw(t, "root"),
			Seed:  uint64(rapid.Uint16().Draw(t, "seed")),
		}
		ops := slices.DeleteFunc(slices.Clone(scenario.Ops), func(op c10d.ReduceOp) bool { return !scenario.Defined(op, s.DType) })
		s.Op = rapid.SampledFrom(ops).Draw(t, "op")
		if s.Kind > c10d.KindReduce { // a part for each rank shares the step
			points = slices.DeleteFunc(points, func(bytes int) bool { return bytes > 2<<20/size })
		}
		s.Len = max(rapid.SampledFrom(points).Draw(t, "bytes")/s.DType.Size()+rapid.IntRange(-2, 2).Draw(t, "beyond"), 0)

		ranks := slices.Repeat([]scenario.Scenario{s}, size)
		for i := range ranks {
			ranks[i].Dst = rapid.SampledFrom(scenario.Layouts).Draw(t, "dst")
			ranks[i].Src = rapid.SampledFrom(scenario.Layouts).Draw(t, "src")
			ranks[i].InPlace = rapid.Bool().Draw(t, "in place")
			ranks[i].Async = rapid.Bool().Draw(t, "async")
		}
		return ranks
	})
}

// fixSeed makes the draws repeatable. Another -rapid.seed, or more -rapid.checks, explores further.
func fixSeed(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" && os.Getenv("RAPID_SEED") == "" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
}

// property lets the ranks' goroutines fail a rapid test, which may be stopped only from its own.
type property struct {
	testing.TB
	mu       sync.Mutex
	failures []string
}

func (p *property) Errorf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures = append(p.failures, fmt.Sprintf(format, args...))
}

func (p *property) Error(args ...any) { p.Errorf("%v", args) }
func (p *property) Fail()             { p.Errorf("a rank stopped") }
func (p *property) FailNow()          { p.Fail() }

// The ranks are goroutines on either backend, so that rapid can shrink a failure.
func TestCollectivesHaveTheBitsOfTheReference(t *testing.T) {
	fixSeed(t)
	for _, backend := range []string{"threaded", "shm"} {
		t.Run(backend, func(t *testing.T) {
			rapid.Check(t, func(rt *rapid.T) {
				size := rapid.IntRange(1, 9).Draw(rt, "ranks")
				// Several in a row, because each finds the buffers as the last one left them.
				calls := rapid.SliceOfN(platform{backend: backend}.scenarios(size), 1, 4).Draw(rt, "calls")
				p := &property{TB: t}
				c10dtest.RunConfig(p, c10d.Config{Backend: backend, Size: size}, func(t testing.TB, g *c10d.Group) {
					for _, call := range calls {
						call[g.Rank()].Check(t.Context(), t, g)
					}
				})
				require.Empty(rt, p.failures)
			})
		})
	}
}

// Random draws may miss a point, so this visits each, from both sides, with each flat kind.
func TestEverySwitchPoint(t *testing.T) {
	onEach(t, func(t *testing.T, p platform) {
		p.run(t, 3, func(t testing.TB, g *c10d.Group) {
			for _, kind := range scenario.Kinds[:slices.Index(scenario.Kinds, c10d.KindAllGatherList)] {
				for i, bytes := range p.switchPoints(g.Size()) {
					for n := bytes / 4; n <= bytes/4+1; n++ {
						s := scenario.Scenario{
							Kind: kind, DType: tensor.Float32, Len: n, Root: i % g.Size(),
							Seed: uint64(n), Exact: p.suite.AnyOrder, Device: p.device(g),
						}
						s.Check(t.Context(), t, g)
					}
				}
			}
		})
	})
}
