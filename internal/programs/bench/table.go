package bench

import "fmt"

const tableFormat = "%1s %11v %11v %10v %6v %11v %8v %8v %7v %7v\n"

// TableHeader returns the headings of nccl-tests' columns, and of one for allocations.
func TableHeader(op *Op, r Result) string {
	return fmt.Sprintf("# %s on %s, ranks: %d, device: %s\n", op, r.Backend, r.Ranks, r.Device) +
		fmt.Sprintf(tableFormat, "#", "size", "count", "type", "redop", "time", "algbw", "busbw", "#wrong", "allocs") +
		fmt.Sprintf(tableFormat, "#", "(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(/call)")
}

// TableRow returns a line to go under [TableHeader].
func TableRow(op *Op, r Result) string {
	reduction := "none"
	if op.reduces {
		reduction = "sum"
	}
	fixed := func(x float64) string { return fmt.Sprintf("%.2f", x) }
	return fmt.Sprintf(tableFormat, "", r.Bytes, r.Count, r.DType, reduction,
		fixed(r.Micros), fixed(r.AlgGBps), fixed(r.BusGBps), r.Wrong, r.Allocs)
}
