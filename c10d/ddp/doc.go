// Package ddp trains one model on several ranks, each with its own part of the data.
//
// Every rank holds a replica of the model. [New] makes the replicas equal. They stay equal because,
// between the backward pass and the update, [DDP.Sync] gives every rank the same gradients:
//
//	d, err := ddp.New(ctx, g, ddp.Module{Params: []ddp.Param{
//		{Name: "weights", Value: tensor.Of(weights), Grad: tensor.Of(grads)},
//	}}, ddp.Config{})
//	if err != nil {
//		return err
//	}
//	defer d.Close()
//	for _, batch := range myBatches {
//		backward(weights, grads, batch)
//		if err := d.Sync(ctx); err != nil {
//			return err
//		}
//		update(weights, grads)
//	}
//
// The package knows no framework: a model is a list of views of memory. Package gorgoniaddp adapts
// it to Gorgonia.
//
// To hide the communication behind the backward pass, call [DDP.Ready] for each gradient as soon as
// it is final. A [Sampler] divides the data among the ranks.
//
// New and Sync are collective. Every rank must call them in the same order among the group's other
// collectives, and equally often unless they end with [DDP.Join].
package ddp
