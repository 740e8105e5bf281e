// Package localsgd trains over links that are too slow to average every gradient. Each rank updates its own
// replica for a round of steps, and only then do the ranks average what has changed:
//
//	a, err := localsgd.New(ctx, g, module, localsgd.Config{Every: 50})
//	if err != nil {
//		return err
//	}
//	defer a.Close()
//	for _, batch := range myBatches {
//		backward(batch)
//		update()
//		if err := a.Step(ctx); err != nil {
//			return err
//		}
//	}
//
// That is local SGD. With [Config.Outer] it is DiLoCo. The replicas are equal only at the end of a round, so
// train for a whole number of rounds.
//
// The averager keeps the parameters with which the round began, which are called the outer ones. So load any
// weights before [New], or else together with [Averager.State] or [Averager.Shards].
package localsgd
