// Ownmpi links MPI, starts and ends it itself, and uses goc10d twice in between.
package main

/*
#cgo pkg-config: ompi-c
#include <mpi.h>

static int start(int level) { return MPI_Init_thread(NULL, NULL, level, &level); }
static int count_ranks(void) {
  int count = 1;
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return count;
}
*/
import "C"

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	level := flag.Int("level", C.MPI_THREAD_MULTIPLE, "the thread support to ask for")
	flag.Parse()
	runtime.LockOSThread()
	C.start(C.int(*level))
	defer C.MPI_Finalize()
	for range 2 {
		count, err := countRanks()
		fmt.Println(count, C.count_ranks(), err)
	}
}

func countRanks() (int, error) {
	ctx, count := context.Background(), []int{1}
	g, err := c10d.Init(ctx, c10d.Config{Backend: "mpi"})
	if err != nil {
		return 0, err
	}
	err = errors.Join(g.AllReduce(ctx, tensor.Of(count), c10d.Sum), g.Close())
	return count[0], err
}
