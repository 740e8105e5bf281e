package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/internal/launcher"
	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
	"github.com/goc10d/goc10d/internal/programs/bench"
)

func newBenchCommand() *cobra.Command {
	ranks := 2
	var backend, op, dtype, sizes, device string
	var alloc, misalign, asJSON bool
	cmd := &cobra.Command{
		Use:   "bench [flags]",
		Short: "Time a call and check its results",
		Long: `Bench times a collective or a transfer on Go slices or on a device, and fails if any result is wrong.
It starts its own ranks, or joins the job that it was started in (c10d run, torchrun, mpirun).

Of the transfers, ping_pong is a round trip between pairs of ranks, send_recv a step around a ring,
and exchange the same by Async calls. A size is that of the whole buffer, at most 16 GiB, and K, KB
and KiB all mean 1,024. It is rounded down to whole elements, and to equal parts.

Column  JSON key    Meaning
time    us          microseconds per call on the slowest rank, the median of nine batches
algbw   algbw_gbps  size over time, in GB/s
busbw   busbw_gbps  algbw times 2(P-1)/P for an all-reduce on P ranks, (P-1)/P for a call
                    that splits the buffer, 2 for ping_pong, and 1 for the rest
#wrong  wrong       wrong elements, over all ranks
allocs  allocs      Go allocations per call, on the rank that makes most`,
		Example: `  c10d bench -n 4 --op all_gather --sizes 8,64KiB,1M
  c10d run -n 8 --nnodes 2 --node-rank 0 --master-addr node0 --no-label c10d bench --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			b := benchmark{out: cmd.OutOrStdout(), alloc: alloc, misalign: misalign, asJSON: asJSON}
			if b.op, err = bench.ParseOp(op); err != nil {
				return fmt.Errorf("--op %q: %w", op, err)
			}
			if b.dtype, err = bench.ParseDType(dtype); err != nil {
				return fmt.Errorf("--dtype %q: %w", dtype, err)
			}
			if b.sizes, err = bench.ParseSizes(sizes); err != nil {
				return fmt.Errorf("--sizes: %w", err)
			}
			if b.devices, err = bench.ParseDevices(device); err != nil {
				return fmt.Errorf("--device: %w", err)
			}
			config := launch.WithConfig(c10d.Config{Backend: backend})
			if strings.EqualFold(strings.TrimSpace(cmp.Or(backend, os.Getenv("C10D_BACKEND"))), "threaded") {
				return launch.Threads(cmd.Context(), ranks, b.run, config)
			}
			launch.Main(ranks, b.run, config)
			return nil
		},
	}

	flags := cmd.Flags()
	flags.SortFlags = false
	flags.VarP(flagvalue.New(&ranks, launcher.ParseRanks), "ranks", "n", "`number` of ranks to start")
	flags.StringVar(&backend, "backend", "", "`name` of the backend; with threaded, ranks are goroutines (default: $C10D_BACKEND or auto)")
	flags.StringVar(&op, "op", "all_reduce", "`call` to time: "+bench.OpNames())
	flags.StringVar(&dtype, "dtype", "float32", "element `type`")
	flags.StringVar(&sizes, "sizes", bench.DefaultSizes, "`list` of sizes of the whole buffer")
	flags.StringVar(&device, "device", "cpu", "`device` of every rank, such as cuda:1; with cuda or virtual, each rank takes the next")
	flags.BoolVar(&alloc, "alloc", false, "take the memory from Group.Alloc")
	flags.BoolVar(&misalign, "misalign", false, "start slices of odd lengths a few elements into their arrays")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object per size")
	return cmd
}

type benchmark struct {
	op       *bench.Op
	dtype    *bench.DType
	sizes    []int
	devices  bench.Devices
	alloc    bool
	misalign bool
	asJSON   bool
	out      io.Writer
}

func (b benchmark) run(ctx context.Context, g *c10d.Group) error {
	var wrong int64
	device := b.devices.Of(g.LocalRank())
	for i, size := range b.sizes {
		result, err := bench.Measure(ctx, g, bench.Case{Op: b.op, DType: b.dtype, Bytes: size, Device: device, Alloc: b.alloc, Misalign: b.misalign})
		if err != nil {
			return fmt.Errorf("%s of %s: %w", b.op, bench.FormatSize(size), err)
		}
		if g.Rank() != 0 {
			continue
		}
		wrong += result.Wrong
		if err := b.print(result, i == 0); err != nil {
			return err
		}
	}
	if wrong > 0 {
		return fmt.Errorf("%s gave %d wrong elements", b.op, wrong)
	}
	return nil
}

func (b benchmark) print(result bench.Result, isFirst bool) error {
	if b.asJSON {
		return json.NewEncoder(b.out).Encode(result)
	}
	text := bench.TableRow(b.op, result)
	if isFirst {
		text = bench.TableHeader(b.op, result) + text
	}
	_, err := io.WriteString(b.out, text)
	return err
}
