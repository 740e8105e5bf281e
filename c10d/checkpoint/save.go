package checkpoint

import (
	"context"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

// Save writes rank 0's tensors and metadata to path, and ignores those of the other ranks. The
// tensors may be on any device and in any layout. If the ranks pass different paths, the
// group's logger gets a warning: state that differs between them needs [SaveSharded].
//
// The file is replaced in one step, once the new one is on disk: after a crash, path holds either
// what it held before or the whole new checkpoint. After an error it holds what it held before,
// unless a rank was lost during that step.
func Save(ctx context.Context, g *c10d.Group, path string, tensors map[string]tensor.Tensor, metadata map[string]string) error {
	return collective(ctx, g, "saving", path, func() (err error) {
		var draft *safetensors.FileDraft
		if g.Rank() == 0 {
			draft, err = safetensors.WriteFile(ctx, path, tensors, metadata)
		}
		err = share(ctx, g, err)
		return commit(ctx, g, err, func(keep bool) error {
			if keep {
				return draft.Commit()
			} else if draft != nil {
				draft.Discard()
			}
			return nil
		})
	})
}
