// Package gomlxddp makes a GoMLX program data-parallel. The program keeps GoMLX's trainer, loop,
// optimisers and checkpoints, and adds or changes the ten numbered lines. It also passes d
// to the trainer as its optimiser:
//
//	launch.Main(4, func(ctx context.Context, g *c10d.Group) error { // 1
//		store := model.NewStore()
//		if _, err := checkpoint.Build(store).Dir(dir).Done(); err != nil {
//			return err
//		}
//		d := gomlxddp.Wrap(optimizer.Adam().Done(), gomlxddp.Config{ClipNorm: 1}) // 2
//		trainer := train.NewTrainer(backend, store, modelFn, lossFn, d, nil, nil)
//		loop, err := d.NewLoop(ctx, g, trainer) // 3
//		if err != nil { // 4
//			return err // 5
//		} // 6
//		if g.Rank() == 0 { // 7
//			commandline.AttachProgressBar(loop)
//		} // 8
//		train.EveryNSteps(loop, 100, "save", 0, func(*train.Loop, []*tensors.Tensor) error {
//			return d.Save(dir, 3) // 9
//		})
//		_, err = loop.RunSteps(d.Shard(ds), steps-loop.LoopStep) // 10
//		return err
//	})
//
// The backend comes from [NewBackend], in place of compute.New, so that each rank takes its own GPU.
//
// The package is a module of its own. It needs GoMLX v0.28, and so Go 1.27:
//
//	go get github.com/goc10d/goc10d/c10d/ddp/gomlxddp
//
// # A step
//
// A batch belongs to all ranks together, and each computes the gradients of its own rows. The update is that of one
// trainer on the whole batch. [DDP.Shard] divides an existing dataset; with [DDP.Sample] no rank reads another's rows.
// RunSteps goes on from one epoch to the next, and a later call carries on where the last one stopped.
//
//   - The first weights are rank 0's.
//   - [train.Trainer.AccumulateGradients] works, if it comes before NewLoop. Gradients travel once for each update.
//     A mask, or a batch of another size, makes it keep a second copy of the gradients.
//   - [Config.ClipNorm], the optimiser and the functions from [train.AddPerStepUpdateGraphFn] follow the
//     averaging, in that order and in a graph of their own. So those functions can use variables, but no
//     node of the model's graph, and a training metric that reads a weight sees it before the update.
//   - Hooks get the loss and the metrics of the whole batch. A metric that is not a mean, such as a maximum or a
//     perplexity, is averaged over the ranks, and one of an integer type is the rank's own. [DDP.Eval] divides an
//     evaluation. The trainer's own Eval involves no other rank.
//   - A loss that is NaN or infinite on any rank ends the loop on all, before the update.
//   - Variables that the forward pass changes, such as the averages of a batch norm, get rank 0's values at
//     each update.
//   - Each rank draws its own random numbers, as for dropout. They derive from the store's first random state,
//     the step and the rank, so seeding the store again has no effect on training.
//
// All gradients arrive together, so the averaging does not overlap with the backward pass. [Config.Hook] can
// compress them, and [DDP.Stats] says what they cost.
//
// Whatever would train without averaging gets [c10d.ErrInvalid]: a loop from [train.NewLoop], a call of
// [train.Trainer.TrainStep], a trainer with another optimiser, or a dataset that does not come straight from
// Shard or Sample. A hook must change variables on all ranks or on none.
//
// # Losses
//
// The loss may be a mean over the rows, or a sum divided by a count, such as the mean over the tokens that a mask
// keeps or a weighted mean. That covers GoMLX's losses with their masks and weights. Several means over the same things
// may be added up, with any regulariser of the weights. This package finds the denominator in the graph, and
// weighs each rank by its own. A rank whose rows are all padding has no weight.
//
// On more than one rank, other losses get [c10d.ErrInvalid] before the update, since the ranks' gradients would
// not add up to the batch's:
//
//   - a sum, or a sum divided by a fixed number other than the rank's own rows;
//   - a function of a mean, such as its root, or a ratio of predictions, such as the Dice loss;
//   - means over different things, such as one over rows and one over tokens, in a step that would weigh them differently.
//
// Set [Config.LossPerRank] to train on the mean of the ranks' own losses instead, as PyTorch does.
//
// Whatever else relates rows to each other sees only the rank's rows, and is not refused. That holds for a triplet or
// contrastive loss, for a batch norm, and for a function of a mean if a rank has one row or the rows are not its first axis.
//
// # Batch norm
//
// A batch norm uses the statistics of the rank's own rows, as PyTorch's does by default, and its running averages
// are rank 0's. There is nothing like PyTorch's SyncBatchNorm, which needs a collective in the middle of both
// passes: a GoMLX graph cannot call the host, and its own collectives do not reach another process.
//
// For averages over all the data, call norm.UpdateBatchNormAverages on every rank after training, with the plain
// dataset. If a rank has few rows, prefer a layer norm or an RMS norm, which do not depend on the number of ranks.
// GoMLX's Go backend trains a batch norm only with UseBackendInference(false).
//
// # Several trainers
//
// Trainers can take turns on one store, as in a GAN. Call [Wrap] for each, and NewLoop for all of them before the
// first step, in the same order on every rank and in every run. Each keeps its graphs, and its own place in its data,
// also in a checkpoint. A trainer that gets its first loop later takes over the store, as for fine-tuning.
//
// Call Shard or Sample once for each trainer. Its iterator then stays open between its turns, so a dataset that cannot
// have two iterators at once must not serve anything else.
//
// # GPUs
//
// Gradients are averaged where the backend has them, in one flat buffer for each dtype. With XLA on an NVIDIA GPU
// that is the GPU's memory, which a group on nccl or auto hands to NCCL. The first weights and a batch norm's
// averages travel the same way, so a step moves only the batch and some scalars to or from the host. A group on
// another backend, and a GoMLX backend that gives no pointer to its memory, go through the host.
//
// The flat buffers take as much memory as the trainable variables, and up to three times that while a step's graph
// runs. Each spec of a dataset that trains other variables has buffers of its own.
//
// A rank trains on its backend's first device. GoMLX cannot use [train.Trainer.WithDeviceAssignment] for a single
// device, so a trainer with an assignment gets [c10d.ErrInvalid].
//
// # Resuming
//
// [DDP.Save] writes an ordinary GoMLX checkpoint, which a kill cannot leave half written. Load it as usual,
// before NewLoop. It is enough that one rank does, if the others have the same hyperparameters.
//
// The global step sets the place in the data. So a run that is resumed on as many ranks ends with the bits of
// one that never stopped. On another number of ranks it sees the same batches, and differs only in rounding,
// in its random numbers and in what depends on a rank's own rows, such as a batch norm. The running values of
// training metrics start afresh. RunEpochs counts the epochs before the checkpoint too, so pass it the total.
// A schedule that depends on the loop's last step then goes on as in an unbroken run.
// To begin new data from a trained model, call [optimizer.DeleteGlobalStep] before NewLoop.
//
// A [checkpoint.Handler] can also save, on rank 0 alone. With accumulation it must do so just after an update.
//
// GoMLX gives a variable new memory at each update, so a view of that memory goes stale without an
// error. This package keeps none, and a program should ask the variable for its value each time.
//
// # A sharded optimiser
//
// With [WrapSharded], each rank keeps only its share of the optimiser's state. Only line 2 changes:
//
//	d := gomlxddp.WrapSharded(optim.AdamW{LR: 1e-3, WeightDecay: 0.01}, gomlxddp.Config{ClipNorm: 1})
//
// Weights, gradients and moments stay on the backend's device. Schedules, clipping and accumulation work as with Wrap.
// The store can have no second trainer. The weights change in place, so clone a value to keep it beyond the next step.
//
// All ranks call Save, which puts the shares in a folder beside GoMLX's two files. All ranks must see that folder,
// and any number of them can resume from it. GoMLX alone can still load the weights.
//
// The optimiser's state is never dropped in silence. So these get an error, unless [DDP.Clear] has given that state up:
// resuming with the other of Wrap and WrapSharded, with a rule that keeps other moments or with other trainable
// variables; resuming from what a [checkpoint.Handler] has saved; and a loop on another group or DDP with the same store.
//
// # Slow links
//
// Set [Config.Hook] to [ddp.CompressInt8], or call [AttachLocalSGD] on a plain loop in place of all the above.
//
// # Elastic jobs
//
// Make the trainer once, and a loop for each generation. With [NewBackend], make it in the process's first
// generation. A process that joins needs no checkpoint:
//
//	launch.Elastic(4, elastic.Config{Min: 2}, d.State(), func(ctx context.Context, g *elastic.Generation) error {
//		loop, err := d.NewLoop(ctx, g.Group, trainer)
//		if err != nil {
//			return err
//		}
//		loop.OnStep("members", 0, func(*train.Loop, []*tensors.Tensor) error { return g.CheckMembers(ctx) })
//		_, err = loop.RunSteps(d.Sample(rows, 256, seed, read), steps-loop.LoopStep)
//		return err
//	})
//
// Each generation compiles the graphs again, and repeats the steps accumulated since the last update. GoMLX's
// in-memory dataset shuffles differently each time that it is read, even with a seed, so a process that
// joins would not see the others' batches. Use Sample to shuffle in an elastic job.
//
// A lost rank takes its share of a sharded optimiser with it. So pass a new [elastic.State] in place of d.State(),
// and in each generation load the last checkpoint into a new store, with a new trainer and a new call of WrapSharded.
// [DDP.Clear] frees the share of the generation before.
package gomlxddp
