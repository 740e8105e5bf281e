// Package safetensors reads and writes checkpoints as files, and knows nothing of ranks.
//
// A checkpoint is one safetensors file or a folder of them. Each of its tensors is made of
// chunks, one box in each of some files, as in torch.distributed.checkpoint.
// docs/reference/checkpoints.md describes the layouts.
package safetensors

import (
	"github.com/goc10d/goc10d/internal/fault"
)

// ErrFormat reports a checkpoint that is damaged, incomplete or in another format.
var ErrFormat = fault.ErrFormat

// damaged never wraps: a missing file must not pass for a missing checkpoint, after which a job starts afresh.
func damaged(format string, args ...any) error { return fault.Newf(ErrFormat, format, args...) }
