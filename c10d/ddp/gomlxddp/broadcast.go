package gomlxddp

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
)

// A header is all of a variable but its value.
type header struct {
	Path       string
	DType      dtypes.DType
	Dimensions []int
	Trainable  bool
	OnDevice   bool
}

func (h header) shape() shapes.Shape { return shapes.Make(h.DType, h.Dimensions...) }

// A replica is what a rank tells the others as a loop is made.
type replica struct {
	Step, JobStep int64
	HasTrained    bool
	Settings      map[string]string
	Variables     []header
}

// shareStore gives all ranks the variables of the one that has come furthest, creating those that they lack.
func (r *run) shareStore() error {
	mine := replica{Step: r.trainer.GlobalStep(), HasTrained: r.ddp.hasTrained, Settings: r.settings()}
	if r.ddp.state != nil {
		mine.JobStep = r.ddp.state.Step
	}
	variables := replicated(r.store)
	for _, v := range variables {
		mine.Variables = append(mine.Variables, header{v.Path(), v.DType(), v.Shape().Dimensions, v.Trainable, r.device.holds(v.MustValue())})
	}
	all, err := c10d.AllGatherValues(r.ctx, r.group, mine)
	if err != nil {
		return err
	}
	root, err := chooseRoot(all)
	if err != nil {
		return err
	}

	headers := all[root].Variables
	// No variable changes until all have arrived, or a root that died halfway would ruin every copy.
	values, err := r.broadcast(headers, valuesOf(variables), root)
	if err != nil {
		return err
	}
	for i, h := range headers {
		r.shared[h.Path] = true
		if r.group.Rank() == root {
			continue
		}
		if v := r.store.GetVariable(h.Path); v == nil {
			r.store.VariableWithValue(h.Path, values[i]).SetTrainable(h.Trainable)
		} else if err := v.SetValue(values[i]); err != nil {
			return err
		}
	}
	return nil
}

// chooseRoot returns a rank with the highest step, if all can take its variables.
func chooseRoot(all []replica) (root int, _ error) {
	for rank, other := range all {
		// A process that has only loaded the same step lacks what GoMLX drops on loading, such as the learning rate.
		if best := all[root]; other.Step > best.Step || other.Step == best.Step && other.HasTrained && !best.HasTrained {
			root = rank
		}
	}
	want := map[string]shapes.Shape{}
	for _, h := range all[root].Variables {
		want[h.Path] = h.shape()
	}
	for rank, other := range all {
		if other.JobStep > all[root].Step {
			return 0, fmt.Errorf("gomlxddp: %w: the job had made %d updates, and no rank has the variables of more than %d",
				elastic.ErrStateLost, other.JobStep, all[root].Step)
		}
		if err := compare(all[0].Settings, other.Settings, rank); err != nil {
			return 0, err
		}
		for _, h := range other.Variables {
			if shape, ok := want[h.Path]; ok && !shape.Equal(h.shape()) {
				return 0, mismatch("the variable %q is %v on rank %d and %v on rank %d", h.Path, shape, root, h.shape(), rank)
			}
		}
	}
	return root, nil
}

// settings describes what would make equal replicas drift apart if it differed between them.
func (r *run) settings() map[string]string {
	settings := map[string]string{
		"Config.ClipNorm":                  fmt.Sprint(r.ddp.cfg.ClipNorm),
		"whether Config.Hook is set":       fmt.Sprint(r.ddp.cfg.Hook != nil),
		"whether the optimiser is sharded": fmt.Sprint(r.ddp.sharded != nil),
		"Config.LossPerRank":               fmt.Sprint(r.ddp.cfg.LossPerRank),
		"the trainer's place on its store": fmt.Sprint(r.ddp.place),
		"the number of accumulated steps":  fmt.Sprint(r.stepsPerUpdate),
	}
	for path, value := range r.store.IterParams() {
		// Other kinds may print as addresses, or change their type in a checkpoint.
		v := reflect.ValueOf(value)
		isPlain := v.CanInt() || v.CanUint() || v.CanFloat() || v.Kind() == reflect.Bool || v.Kind() == reflect.String
		if isPlain && model.BasePath(path) != model.ParamInitialSeed {
			settings[fmt.Sprintf("the hyperparameter %q", path)] = plain(v)
		}
	}
	return settings
}

// plain prints a value as it would read after a trip through a checkpoint, which drops named types.
func plain(v reflect.Value) string {
	switch {
	case v.CanInt():
		return fmt.Sprint(float64(v.Int()))
	case v.CanUint():
		return fmt.Sprint(float64(v.Uint()))
	}
	return fmt.Sprint(v)
}

// shareNew gives all ranks rank 0's values of variables that a graph has just created.
func (r *run) shareNew(variables []*model.Variable) error {
	mine := map[string]string{}
	for _, v := range variables {
		mine[fmt.Sprintf("the variable %q", v.Path())] = v.Shape().String()
	}
	all, err := c10d.AllGatherValues(r.ctx, r.group, mine)
	if err != nil {
		return err
	}
	for rank, other := range all {
		if err := compare(all[0], other, rank); err != nil {
			return err
		}
	}
	for _, v := range variables {
		r.shared[v.Path()] = true
	}
	return r.broadcastVariables(variables)
}

// compare reports the first difference between rank 0's facts and another rank's.
func compare(first, other map[string]string, rank int) error {
	describe := func(facts map[string]string, name string) string {
		if value, ok := facts[name]; ok {
			return value
		}
		return "missing"
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(first)), slices.Sorted(maps.Keys(other))) {
		if a, b := describe(first, name), describe(other, name); a != b {
			return mismatch("%s is %s on rank 0 and %s on rank %d", name, a, b, rank)
		}
	}
	return nil
}

// broadcastVariables gives all ranks rank 0's values of variables that all have. If it fails, none has changed.
func (r *run) broadcastVariables(variables []*model.Variable) error {
	headers := make([]header, len(variables))
	for i, v := range variables {
		headers[i] = header{DType: v.DType(), Dimensions: v.Shape().Dimensions, OnDevice: true} // The graph will put it there.
	}
	values, err := r.broadcast(headers, valuesOf(variables), 0)
	if err != nil || r.group.Rank() == 0 {
		return err
	}
	for i, v := range variables {
		if err := v.SetValue(values[i]); err != nil {
			return err
		}
	}
	return nil
}
