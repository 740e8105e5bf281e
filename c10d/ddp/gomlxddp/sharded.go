package gomlxddp

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/tensor"
)

// WrapSharded is like [Wrap], but each rank keeps and updates only its share of the optimiser's state, as under
// [fsdp.Wrap]. The trainable variables must be the same in every update. Those of 16 bits get a float32 master.
//
// The learning rate is GoMLX's variable, so schedules work as with GoMLX's optimisers. It starts as the rule's
// LR, or if that is zero as the hyperparameter "learning_rate". The other hyperparameters of GoMLX's optimisers are refused.
func WrapSharded(rule optim.Rule, cfg Config) *DDP {
	return &DDP{sharded: &sharded{rule: rule}, cfg: cfg}
}

// A sharded is an optimiser that updates the variables in place, between the trainer's graph and the update's.
type sharded struct {
	rule  optim.Rule
	group *c10d.Group // that of the last NewLoop
	saved string      // the folder from which the first update loads the state, if any

	model   *fsdp.Model // nil before the first update
	paths   []string    // of its parameters
	updates int64       // those that it has made
}

func (s *sharded) check(d *DDP) error {
	switch {
	case s.rule == nil:
		return invalid("WrapSharded needs a rule, such as optim.AdamW, and got nil")
	case d.cfg.Hook != nil:
		return invalid("WrapSharded cannot call Config.Hook, since no rank gets the whole average: use Wrap")
	case d.state != nil:
		return invalid("DDP.State cannot keep a sharded optimiser when a rank is lost: " +
			"pass a new elastic.State, and in each generation load the last checkpoint and call WrapSharded")
	}
	return nil
}

// close drops the state.
func (s *sharded) close() (err error) {
	if s.model != nil {
		err = s.model.Close()
	}
	*s = sharded{rule: s.rule, group: s.group}
	return err
}

// step averages an update's flat gradients, and applies them to the variables. It is collective.
func (s *sharded) step(r *run, u *update, flats []tensor.Tensor) error {
	rate, err := s.rate(r.store, u.lossDType)
	if err == nil {
		_, err = u.exec.Compile() // If that failed later, the weights would be a step ahead of the count.
	}
	var params []ddp.Param
	if err == nil {
		params, err = r.device.params(u.params, flats)
	}
	if s.model == nil {
		err = s.wrap(r, params, err)
	}
	if err != nil {
		return err
	}
	if !slices.EqualFunc(params, s.paths, func(p ddp.Param, path string) bool { return p.Name == path }) {
		return invalid("WrapSharded needs the same trainable variables in every update, and they have changed: " + adviseClear)
	}
	// GoMLX gives a variable new memory whenever a graph or the program sets it.
	for _, p := range params {
		if err := cmp.Or(s.model.SetValue(p.Name, p.Value), s.model.SetGrad(p.Name, p.Grad)); err != nil {
			return err
		}
	}
	if err := s.model.SetLR(rate); err != nil {
		return err
	}
	if err := s.model.Step(r.ctx); err != nil {
		return err
	}
	s.updates++
	return setShardsID(r.store, -s.updates)
}

// params returns views of the variables that have elements, and of their parts of the flat gradients.
func (d *device) params(variables []*model.Variable, flats []tensor.Tensor) (params []ddp.Param, _ error) {
	offsets := map[tensor.DType]int{}
	for _, v := range variables {
		if v.Shape().Size() == 0 {
			continue
		}
		value, err := d.viewWeight(v.MustValue())
		if err != nil {
			return nil, fmt.Errorf("the variable %q: %w", v.Path(), err)
		}
		flat := flats[slices.IndexFunc(flats, func(flat tensor.Tensor) bool { return flat.DType() == value.DType() })]
		grad, err := flat.Narrow(0, offsets[flat.DType()], value.Len())
		if err != nil {
			return nil, err
		}
		offsets[flat.DType()] += value.Len()
		p := ddp.Param{Name: v.Path()}
		p.Value, _ = value.Reshape(v.Shape().Dimensions...) // Both have that many elements.
		p.Grad, _ = grad.Reshape(v.Shape().Dimensions...)
		params = append(params, p)
	}
	return params, nil
}

// wrap makes the model and loads its state, unless some rank passes an error.
func (s *sharded) wrap(r *run, params []ddp.Param, mine error) error {
	if err := agree.Error(r.ctx, r.group, cmp.Or(mine, checkHyperparameters(r.store))); err != nil {
		return err
	}
	cfg := fsdp.Config{MaxNorm: r.ddp.cfg.ClipNorm, NoDecay: r.ddp.cfg.NoDecay, RuleFor: r.ddp.cfg.RuleFor}
	m, err := fsdp.Wrap(r.ctx, r.group, ddp.Module{Params: params}, s.rule, cfg)
	if err != nil {
		return err
	}
	s.model, s.paths = m, nil
	for _, p := range params {
		s.paths = append(s.paths, p.Name)
	}
	if err := s.load(r); err != nil {
		err, s.model = errors.Join(err, m.Close()), nil
		return err
	}
	return setShardsID(r.store, 0)
}

const ratePath = "/" + optimizer.Scope + "/learning_rate"

// rate reads the variable that GoMLX's schedules set, and creates it as GoMLX's optimisers do.
func (s *sharded) rate(store *model.Store, dtype dtypes.DType) (float64, error) {
	v := store.GetVariable(ratePath)
	if v == nil {
		rule := reflect.Indirect(reflect.ValueOf(s.rule))
		first := cmp.Or(rule.FieldByName("LR").Float(), model.GetParamOr(store.RootScope(), optimizer.ParamLearningRate, 0.0))
		if first == 0 {
			return 0, invalid("there is no learning rate: set the rule's LR or the hyperparameter %q, or use a schedule", optimizer.ParamLearningRate)
		}
		v = optimizer.LearningRateVar(store.RootScope(), dtype, first)
	}
	return shapes.ConvertTo[float64](v.MustValue().Value()), nil
}

// unsupported has the hyperparameters that only GoMLX's optimisers obey, and what takes their place.
var unsupported = map[string]string{
	optimizer.ParamClipStepByValue:  "use Config.ClipNorm",
	optimizer.ParamClipNaN:          "use Wrap",
	optimizer.ParamAdamBackoffSteps: "use a schedule with a warm-up",
	optimizer.ParamAdamDType:        "the moments have the type of their variable",
	optimizer.ParamAdamEpsilon:      "set the rule's Eps",
	optimizer.ParamAdamBeta1:        "set the rule's Beta1",
	optimizer.ParamAdamBeta2:        "set the rule's Beta2",
	optimizer.ParamAdamWeightDecay:  "set the rule's WeightDecay",
}

// checkHyperparameters refuses what the program has asked of an optimiser, and would not get.
func checkHyperparameters(store *model.Store) error {
	for path, value := range store.IterParams() {
		if advice, ok := unsupported[model.BasePath(path)]; ok && value != nil && !reflect.ValueOf(value).IsZero() {
			return invalid("WrapSharded cannot obey the hyperparameter %q: leave it unset or zero, and %s", path, advice)
		}
	}
	for v := range store.IterVariables() {
		if strings.HasSuffix(v.Path(), ratePath) && v.Path() != ratePath {
			return invalid("WrapSharded would not follow the learning rate %q: give the schedule the root scope", v.Path())
		}
	}
	return nil
}

// isMoment reports whether a variable is one that GoMLX's Adam or RMSProp keeps for each weight.
func isMoment(v *model.Variable) bool {
	return strings.HasSuffix(v.Path(), "_1st_moment") || strings.HasSuffix(v.Path(), "_2nd_moment")
}

func deleteMoments(store *model.Store) (err error) {
	for _, v := range replicated(store) {
		if isMoment(v) {
			err = errors.Join(err, store.DeleteVariable(v.Path()))
		}
	}
	return errors.Join(err, store.DeleteVariablesInScope(optimizer.AdamDefaultScope))
}
