// Devices runs a reduce-scatter whose ranks each have a device of their own: a
// GPU where there are some, and a virtual device elsewhere.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

const ranks, chunk = 4, 2

func main() {
	devices, err := tensor.Devices("cuda")
	if errors.Is(err, c10d.ErrUnavailable) {
		log.Printf("using virtual devices: %v", err)
		devices, err = tensor.Devices("virtual")
	}
	if err != nil {
		log.Fatal(err)
	}

	lines := make([]string, ranks)
	err = launch.Threads(context.Background(), ranks, func(ctx context.Context, g *c10d.Group) error {
		device := devices[g.Rank()%len(devices)].Device
		sums, err := reduceScatter(ctx, g, device)
		lines[g.Rank()] = fmt.Sprintf("rank %d has %v on %v", g.Rank(), sums, device)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, line := range lines {
		fmt.Println(line)
	}
}

// reduceScatter returns the sum of all ranks' chunk for this rank, which is made on its device.
func reduceScatter(ctx context.Context, g *c10d.Group, device tensor.Device) (sums []float32, err error) {
	src, err := tensor.New(device, tensor.Float32, g.Size(), chunk)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, src.Free()) }()
	dst, err := tensor.New(device, tensor.Float32, chunk)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dst.Free()) }()

	values := make([]float32, src.Len())
	for i := range values {
		values[i] = float32(10*i + g.Rank())
	}
	if err := tensor.Copy(src, tensor.Of(values)); err != nil {
		return nil, err
	}
	if err := g.ReduceScatter(ctx, dst, src, c10d.Sum); err != nil {
		return nil, err
	}
	sums = make([]float32, chunk)
	return sums, tensor.Copy(tensor.Of(sums), dst)
}
