package gorgoniaddp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	G "gorgonia.org/gorgonia"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/c10d/store"
)

const (
	ranks, rankRows, steps  = 4, 8, 50
	inputs, hidden, outputs = 6, 16, 3

	rankVariable = "GORGONIADDP_TEST_RANK" // makes the test binary one rank of a job
)

func TestMain(m *testing.M) {
	if os.Getenv(rankVariable) == "" {
		os.Exit(m.Run())
	}
	ctx := context.Background()
	g := must(c10d.Init(ctx, c10d.Config{Backend: "shm"}))
	weights := must(trainRank(ctx, g, sgd))
	if err := errors.Join(g.Close(), json.NewEncoder(os.Stdout).Encode(weights)); err != nil {
		log.Fatal(err)
	}
}

// must is for code on a rank's goroutine, where require cannot be used; launch reports the panic.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// building serialises the making of graphs, in which Gorgonia races with itself.
var building sync.Mutex

func sgd() G.Solver  { return G.NewVanillaSolver(G.WithLearnRate(0.1)) }
func adam() G.Solver { return G.NewAdamSolver(G.WithLearnRate(0.01), G.WithL2Reg(1e-3)) }

func normal(rng *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rng.NormFloat64() / 2)
	}
	return values
}

// A perceptron has matrices, a row, a weight that is used twice and a scalar among its parameters.
type perceptron struct {
	vm     G.VM
	params G.Nodes
	x, y   *G.Node
}

func newPerceptron(seed, rows int) *perceptron {
	building.Lock()
	defer building.Unlock()
	graph, rng := G.NewGraph(), rand.New(rand.NewPCG(uint64(seed), 0))
	matrix := func(name string, rows, cols int) *G.Node {
		return G.NodeFromAny(graph, gt.New(gt.WithShape(rows, cols), gt.WithBacking(normal(rng, rows*cols))), G.WithName(name))
	}
	w1, b1, twice, w2 := matrix("w1", inputs, hidden), matrix("b1", 1, hidden), matrix("twice", hidden, hidden), matrix("w2", hidden, outputs)
	scale := G.NewScalar(graph, G.Float32, G.WithName("scale"), G.WithValue(0.5+float32(seed)))
	p := &perceptron{params: G.Nodes{w1, b1, twice, w2, scale}, x: matrix("x", rows, inputs), y: matrix("y", rows, outputs)}

	h := G.Must(G.BroadcastAdd(G.Must(G.Mul(p.x, w1)), b1, nil, []byte{0}))
	for _, w := range []*G.Node{twice, twice, w2} {
		h = G.Must(G.Mul(G.Must(G.Tanh(h)), w))
	}
	miss := G.Must(G.Sub(G.Must(G.Mul(h, scale)), p.y))
	must(G.Grad(G.Must(G.Mean(G.Must(G.Square(miss)))), p.params...))
	p.vm = G.NewTapeMachine(graph, G.BindDualValues(p.params...))
	return p
}

// train steps on this model's rows of each batch, from firstRow on.
func (p *perceptron) train(solver G.Solver, firstRow int) error {
	rng := rand.New(rand.NewPCG(7, 7))
	for range steps {
		x := normal(rng, ranks*rankRows*inputs)[firstRow*inputs:]
		copy(p.x.Value().(*gt.Dense).Float32s(), x)
		y := p.y.Value().(*gt.Dense).Float32s()
		for i := range y {
			y[i] = x[2*i] - x[2*i+1]
		}
		p.vm.Reset()
		if err := p.vm.RunAll(); err != nil {
			return err
		}
		if err := solver.Step(G.NodesToValueGrads(p.params)); err != nil {
			return err
		}
	}
	return nil
}

func (p *perceptron) weights() []float32 {
	var all []float32
	for _, n := range p.params {
		if scalar, ok := n.Value().(*G.F32); ok {
			all = append(all, float32(*scalar))
		} else {
			all = append(all, n.Value().(*gt.Dense).Float32s()...)
		}
	}
	return all
}

// trainRank starts from weights that differ on every rank, so Wrap must replace them.
func trainRank(ctx context.Context, g *c10d.Group, inner func() G.Solver) ([]float32, error) {
	p := newPerceptron(g.Rank(), rankRows)
	solver, err := gorgoniaddp.Wrap(ctx, g, p.params, inner(), ddp.Config{BucketBytes: 256})
	if err != nil {
		return nil, err
	}
	err = errors.Join(p.train(solver, g.Rank()*rankRows), solver.Close())
	return p.weights(), err
}

func assertLikeOneProcess(t *testing.T, byRank [][]float32, inner func() G.Solver) {
	alone := newPerceptron(0, ranks*rankRows)
	before := alone.weights()
	require.NoError(t, alone.train(inner(), 0))
	want := alone.weights()
	for i := range want {
		require.NotEqual(t, before[i], want[i], "weight %d never moved", i)
	}
	require.Len(t, byRank[0], len(want))
	assert.InDeltaSlice(t, want, byRank[0], 1e-5)
	for rank, weights := range byRank {
		assert.True(t, slices.EqualFunc(byRank[0], weights, sameBits), "rank %d differs from rank 0", rank)
	}
}

func sameBits(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }

func TestFourThreadsMatchOneWithTheWholeBatch(t *testing.T) {
	for name, inner := range map[string]func() G.Solver{"sgd": sgd, "adam": adam} {
		t.Run(name, func(t *testing.T) {
			byRank := make([][]float32, ranks)
			require.NoError(t, launch.Threads(t.Context(), ranks, func(ctx context.Context, g *c10d.Group) (err error) {
				byRank[g.Rank()], err = trainRank(ctx, g, inner)
				return err
			}))
			assertLikeOneProcess(t, byRank, inner)
		})
	}
}

func TestFourProcessesMatchOneWithTheWholeBatch(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := store.Serve(listener)
	defer func() { assert.NoError(t, server.Close()) }()

	byRank := make([][]float32, ranks)
	processes, ctx := errgroup.WithContext(t.Context())
	for rank := range ranks {
		cmd := exec.CommandContext(ctx, must(os.Executable()))
		cmd.Env = append(os.Environ(), rankVariable+"=1", fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", ranks),
			"TORCHELASTIC_USE_AGENT_STORE=True", "MASTER_ADDR=127.0.0.1",
			fmt.Sprint("MASTER_PORT=", listener.Addr().(*net.TCPAddr).Port))
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		processes.Go(func() error {
			out, err := cmd.Output()
			if err != nil {
				return fmt.Errorf("rank %d: %w\n%s", rank, err, &stderr)
			}
			return json.Unmarshal(out, &byRank[rank])
		})
	}
	require.NoError(t, processes.Wait())
	assertLikeOneProcess(t, byRank, sgd)
}
