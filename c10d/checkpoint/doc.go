// Package checkpoint saves and loads named tensors as safetensors files, which PyTorch and most other
// frameworks read.
//
//   - [Save] and [Load] keep state that all ranks share in one file. Only rank 0 touches it, so the
//     ranks need no shared file system.
//   - [SaveSharded] and [LoadSharded] have every rank write and read its own part, in a folder that
//     all of them see. A [Saver] does the writing in the background, and [LoadPartial] reads only some tensors.
//   - [Open] reads any part of any of these, and of Hugging Face's and PyTorch's checkpoints, with no group.
//
// The calls that take a group are collective. If any rank fails, all get the same error, and the group stays usable.
// A save refuses state that it could not keep whole, and a load uses all of a checkpoint or says what it left.
package checkpoint

import "github.com/goc10d/goc10d/internal/training/safetensors"

// ErrFormat reports a checkpoint that is cut off, changed, incomplete or not in the safetensors format.
var ErrFormat = safetensors.ErrFormat
