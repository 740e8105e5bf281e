// Package fsdp trains a model that is too large for DDP, by giving each rank only some rows of each
// tensor, as ZeRO and PyTorch's fully_shard do. Every rank still has its own part of the data.
//
// [Wrap] shards the optimiser, and works with any framework that owns its weights:
//
//	m, err := fsdp.Wrap(ctx, g, module, optim.AdamW{LR: 1e-3}, fsdp.Config{})
//	// After each backward pass:
//	err = m.Step(ctx)
//
// [New] shards the parameters and gradients too. The model then lends the whole tensors of one
// [Unit] at a time, through [Model.Forward] and [Model.Backward].
//
// On the shm backend, either gives the bits of DDP with package optim, unless gradients are clipped,
// accumulated by New, or computed or sent as bfloat16. docs/guide.md helps to choose.
package fsdp
