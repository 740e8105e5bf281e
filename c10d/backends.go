package c10d

import (
	"fmt"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

// BackendInfo says whether a backend works here.
type BackendInfo struct {
	Name string
	// Detail names the library that the backend uses, and its version.
	Detail string
	// Err is nil if the backend works. Otherwise it matches [ErrUnavailable] and says how to enable it.
	Err error
}

// Backends describes the built-in backends, among which "auto" chooses. It
// loads the libraries that it finds, but starts no MPI and makes no CUDA context.
func Backends() []BackendInfo {
	var infos []BackendInfo
	for _, name := range bindings.BackendNames() {
		infos = append(infos, probe(name))
	}
	return infos
}

func probe(name string) BackendInfo {
	detail, err := bindings.Probe(name)
	if err != nil {
		err = fault.Newf(ErrUnavailable, "%s", err.Error())
	}
	return BackendInfo{Name: name, Detail: detail, Err: err}
}

// maxLocalRanks is as many as one shared segment holds: kMaxRanks in csrc/local/segment.h.
const maxLocalRanks = 1024

// checkBackend refuses a backend that cannot work, before any rank waits for another.
func checkBackend(name string, size int, source string) error {
	known := append([]string{"auto"}, bindings.BackendNames()...)
	if !slices.Contains(known, name) {
		return invalid("%s is %q, and the backends are %s", source, name, strings.Join(known, ", "))
	}
	if size > maxLocalRanks && (name == "shm" || name == "threaded") {
		return invalid("one host holds at most %d ranks, not %d", maxLocalRanks, size)
	}
	needed := name
	if name == "auto" {
		needed = "shm"
	}
	if err := probe(needed).Err; err != nil {
		return fmt.Errorf("backend %s is unavailable: %w", name, err)
	}
	return nil
}
