//go:build paired && linux

package main

// #cgo CFLAGS: -O3 -march=native
// #include "bare.h"
import "C"

import (
	"context"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

// The loop has no way to start a call and wait later, so those forms get its blocking ones.
var bareOps = map[string]C.int{
	"all_reduce": C.kAllReduce, "all_reduce_async": C.kAllReduce, "reduce_scatter": C.kReduceScatter, "all_gather": C.kAllGather,
	"all_to_all": C.kAllToAll, "broadcast": C.kBroadcast, "reduce": C.kReduce, "gather": C.kGather, "scatter": C.kScatter,
	"barrier": C.kBarrier, "send_recv": C.kSendRecv, "exchange": C.kSendRecv, "ping_pong": C.kPingPong,
}

// startBare has both ranks map a file that rank 0 makes, and that has no name to leave behind.
func startBare(m *mpi) error {
	size := int64(C.bare_bytes())
	var pid, fd int
	if m.rank == 0 {
		var err error
		if fd, err = unix.MemfdCreate("bare", unix.MFD_CLOEXEC); err != nil {
			return err
		}
		if err := unix.Ftruncate(fd, size); err != nil {
			return err
		}
		pid = os.Getpid()
	}
	file, err := os.OpenFile(fmt.Sprintf("/proc/%.0f/fd/%.0f", m.greatest(float64(pid)), m.greatest(float64(fd))), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	shared, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	C.bare_start(unsafe.Pointer(&shared[0]), C.int(m.rank))
	m.meet()
	return nil
}

// bareBatch pays for one cgo call in each call, as any library under Go must.
func bareBatch(op *bench.Op, dst, src []float32, count int) (bench.Batch, error) {
	code, ok := bareOps[op.Name]
	if !ok {
		return nil, fmt.Errorf("the bare loop has no %s", op)
	}
	return func(_ context.Context, calls int) error {
		for range calls {
			C.bare_call(code, floats(dst), floats(src), C.int(count))
		}
		return nil
	}, nil
}

func floats(s []float32) *C.float { return (*C.float)(unsafe.SliceData(s)) }

func lineMicros() float64 { return float64(C.bare_line_micros()) }
