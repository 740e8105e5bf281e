package tensor

import (
	"syscall"

	"github.com/goc10d/goc10d/internal/fault"
)

// checkHostMemory refuses what the machine could never hold, because Go ends
// the process when an allocation fails.
func checkHostMemory(bytes int) error {
	const surelyFits = 64 << 20
	var info syscall.Sysinfo_t
	if bytes <= surelyFits || syscall.Sysinfo(&info) != nil {
		return nil
	}
	if total := uint64(info.Totalram+info.Totalswap) * uint64(info.Unit); uint64(bytes) > total { //nolint:unconvert // the types vary by platform
		return fault.Newf(fault.ErrUnavailable, "tensor: %d bytes exceed the host's memory of %d", bytes, total)
	}
	return nil
}
