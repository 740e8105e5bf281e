//go:build gpu

package gpu

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/programs/bench"
	"github.com/goc10d/goc10d/tensor"
)

const (
	batches       = 9 // after one that warms up
	callsPerBatch = 5
)

// TestTiming prints our all-reduce's time beside NCCL's. No time fails it.
func TestTiming(t *testing.T) {
	direct := os.Getenv("NCCL_BENCH")
	if direct == "" {
		t.Skip("the bundle's run.sh runs this")
	}
	sizes, err := bench.ParseSizes(cmp.Or(os.Getenv("GPU_TIMING_SIZES"), "4,64K,1M,16M,64M,256M"))
	require.NoError(t, err)
	ranks := max(len(gpus()), 2)

	ours := func(name string, skip bool) (micros []float64) {
		t.Run(name, func(t *testing.T) {
			cfg := c10d.Config{Backend: "nccl", Size: ranks, SkipCallCheck: skip}
			micros = parseMicros(t, inProcesses(t, cfg, func(t testing.TB, g *c10d.Group) {
				for _, bytes := range sizes {
					fmt.Println("us", timeAllReduce(t, g, bytes))
				}
			}))
		})
		return micros
	}
	checked, unchecked := ours("check on", false), ours("check off", true)
	if isChild() || t.Failed() {
		return
	}
	theirs := timeDirectly(t, direct, ranks, sizes)

	fmt.Printf("\nAll-reduce of float32 on %d ranks, %d x %s. The target is +5%% from 64M up.\n", ranks, len(gpus()), gpus()[0].Model)
	fmt.Printf("%8s %12s %22s %22s\n", "size", "NCCL, us", "check on, us", "check off, us")
	for i, bytes := range sizes {
		beside := func(micros float64) string { return fmt.Sprintf("%.1f (%+.1f%%)", micros, (micros/theirs[i]-1)*100) }
		fmt.Printf("%8s %12.1f %22s %22s\n", bench.FormatSize(bytes), theirs[i], beside(checked[i]), beside(unchecked[i]))
	}
}

// TestTimingOfKernels prints what the GPU's kernels save over doing their work on the host. No time fails it.
func TestTimingOfKernels(t *testing.T) {
	if os.Getenv("NCCL_BENCH") == "" {
		t.Skip("the bundle's run.sh runs this")
	}
	sizes, err := bench.ParseSizes(cmp.Or(os.Getenv("GPU_TIMING_SIZES"), "4004,1000004,64000004"))
	require.NoError(t, err)
	rows := []struct {
		name   string
		passes float64 // the bytes that the work must read and write, over the size
		time   func(*testing.T, int) float64
	}{{"reduce-scatter", 6, timeReduceScatter}, {"convert", 1.5, timeConvert}, {"Adam", 7, timeAdam}, {"norm", 1, timeNorm}}
	timeAll := func(name, setting string) (micros []float64) {
		t.Run(name, func(t *testing.T) {
			micros = parseMicros(t, inProcess(t, setting, func() {
				for _, bytes := range sizes {
					for _, row := range rows {
						fmt.Println("us", row.time(t, bytes))
					}
				}
			}))
		})
		return micros
	}
	onHost, onGPU := timeAll("off", withoutKernels), timeAll("on", withKernels)
	if isChild() || t.Failed() {
		return
	}
	fmt.Printf("\nfloat32 on %s: reduce-scatter on 2 threaded ranks that share it, conversion to bfloat16, a step of Adam, and a gradient's norm.\n", gpus()[0].Model)
	fmt.Printf("%14s %10s %18s %14s %8s %8s\n", "", "bytes", "through host, us", "kernels, us", "ratio", "TB/s")
	terabytes := func(i int) float64 { return rows[i%len(rows)].passes * float64(sizes[i/len(rows)]) / onGPU[i] / 1e6 }
	for i := range onHost {
		fmt.Printf("%14s %10d %18.1f %14.1f %8.2f %8.2f\n", rows[i%len(rows)].name, sizes[i/len(rows)], onHost[i], onGPU[i], onHost[i]/onGPU[i], terabytes(i))
	}
	fmt.Printf("Reduce-scatter moves %.2f TB/s with parts of %d bytes. The target is 1.5 on an H100, with parts of 64 MB.\n",
		terabytes(len(onGPU)-len(rows)), sizes[len(sizes)-1])
}

// medianMicros returns the median, over the batches, of the mean time per call.
func medianMicros(t testing.TB, call func() error) float64 {
	micros := make([]float64, 1+batches)
	for batch := range micros {
		began := time.Now()
		for range callsPerBatch {
			if err := call(); err != nil {
				t.Fatal(err)
			}
		}
		micros[batch] = time.Since(began).Seconds() * 1e6 / callsPerBatch
	}
	return slices.Sorted(slices.Values(micros[1:]))[batches/2]
}

func zeros(t testing.TB, rank int, dtype tensor.DType, n int) tensor.Tensor {
	x, err := tensor.New(gpuOf(rank), dtype, n)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, x.Free()) })
	return x
}

func timeAllReduce(t testing.TB, g *c10d.Group, bytes int) float64 {
	x := zeros(t, g.Rank(), tensor.Float32, bytes/4)
	return medianMicros(t, func() error { return g.AllReduce(t.Context(), x, c10d.Sum) })
}

func timeReduceScatter(t *testing.T, bytes int) (micros float64) {
	c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: 2}, func(t testing.TB, g *c10d.Group) {
		dst, src := zeros(t, 0, tensor.Float32, bytes/4), zeros(t, 0, tensor.Float32, bytes/4*2)
		if ours := medianMicros(t, func() error { return g.ReduceScatter(t.Context(), dst, src, c10d.Sum) }); g.Rank() == 0 {
			micros = ours
		}
	})
	return micros
}

func timeConvert(t *testing.T, bytes int) float64 {
	dst, src := zeros(t, 0, tensor.BFloat16, bytes/4), zeros(t, 0, tensor.Float32, bytes/4)
	return medianMicros(t, func() error { return tensor.Convert(dst, src) })
}

func timeAdam(t *testing.T, bytes int) float64 {
	param := ddp.Param{Name: "w", Value: zeros(t, 0, tensor.Float32, bytes/4), Grad: zeros(t, 0, tensor.Float32, bytes/4)}
	o, err := optim.New([]ddp.Param{param}, optim.Adam{LR: 1e-3})
	require.NoError(t, err)
	defer o.Close()
	return medianMicros(t, func() error { return o.Step(t.Context()) })
}

func timeNorm(t *testing.T, bytes int) float64 {
	grad := zeros(t, 0, tensor.Float32, bytes/4)
	return medianMicros(t, func() error {
		_, err := tensorutil.SumOfSquares(grad)
		return err
	})
}

func timeDirectly(t *testing.T, program string, ranks int, sizes []int) []float64 {
	idFile := filepath.Join(t.TempDir(), "id")
	var processes []*exec.Cmd
	for rank := range ranks {
		args := []string{strconv.Itoa(rank), strconv.Itoa(ranks), strconv.Itoa(gpuOf(rank).Index()), idFile}
		for _, number := range append([]int{batches, callsPerBatch}, sizes...) {
			args = append(args, strconv.Itoa(number))
		}
		processes = append(processes, start(t, ncclEnvironment(rank, ranks), program, args...))
	}
	micros := parseMicros(t, awaitRanks(t, processes))
	require.Len(t, micros, len(sizes))
	return micros
}

var microsLine = regexp.MustCompile(`(?m)^us (\S+)$`)

func parseMicros(t *testing.T, output string) (micros []float64) {
	for _, match := range microsLine.FindAllStringSubmatch(output, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		require.NoError(t, err)
		micros = append(micros, value)
	}
	return micros
}
