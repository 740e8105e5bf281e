//go:build paired && linux

package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>

#include "../peers/mpi_calls.h"

static void start(void* f, int* rank, int* ranks) { ((__typeof__(mpi_start)*)f)(rank, ranks); }
static const struct Op* find(void* f, const char* name) { return ((__typeof__(mpi_find)*)f)(name); }
static void repeat(void* f, const struct Op* op, float* dst, float* src, int count, int calls) {
  ((__typeof__(mpi_repeat)*)f)(op, dst, src, count, calls);
}
static double greatest(void* f, double mine) { return ((__typeof__(mpi_greatest)*)f)(mine); }
static void call(void* f) { ((void (*)(void))f)(); }
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

// mpi is ../peers/mpi_calls.c, built for one library. Loading it lets one build of this program serve them all.
type mpi struct {
	rank, ranks int
	functions   map[string]unsafe.Pointer
}

func startMPI(path string) (*mpi, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	// Open MPI's plug-ins look for its symbols among the global ones.
	library := C.dlopen(name, C.RTLD_NOW|C.RTLD_GLOBAL)
	if library == nil {
		return nil, errors.New(C.GoString(C.dlerror()))
	}
	m := &mpi{functions: map[string]unsafe.Pointer{}}
	for _, function := range []string{"start", "stop", "find", "repeat", "meet", "greatest"} {
		symbol := C.CString("mpi_" + function)
		m.functions[function] = C.dlsym(library, symbol)
		C.free(unsafe.Pointer(symbol))
		if m.functions[function] == nil {
			return nil, errors.New(C.GoString(C.dlerror()))
		}
	}
	var rank, ranks C.int
	C.start(m.functions["start"], &rank, &ranks)
	m.rank, m.ranks = int(rank), int(ranks)
	return m, nil
}

func (m *mpi) stop() { C.call(m.functions["stop"]) }
func (m *mpi) meet() { C.call(m.functions["meet"]) }

func (m *mpi) greatest(mine float64) float64 {
	return float64(C.greatest(m.functions["greatest"], C.double(mine)))
}

// nearest drops the suffixes of the op's name until MPI has such a call.
func (m *mpi) nearest(op *bench.Op) (*C.struct_Op, error) {
	for words := strings.Split(op.Name, "_"); len(words) > 0; words = words[:len(words)-1] {
		name := C.CString(strings.Join(words, "_"))
		found := C.find(m.functions["find"], name)
		C.free(unsafe.Pointer(name))
		if found != nil {
			return found, nil
		}
	}
	return nil, fmt.Errorf("MPI has nothing like %s", op)
}

// batch runs wholly in C, so that MPI pays for no cgo call.
func (m *mpi) batch(op *bench.Op, dst, src []float32, count int) (bench.Batch, error) {
	found, err := m.nearest(op)
	repeat := m.functions["repeat"]
	return func(_ context.Context, calls int) error {
		C.repeat(repeat, found, floats(dst), floats(src), C.int(count), C.int(calls))
		return nil
	}, err
}
