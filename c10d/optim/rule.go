package optim

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/goc10d/goc10d/bindings"
)

// A Rule says how gradients change parameters. It is an [SGD], an [Adam], an [AdamW] or an [Elementwise].
type Rule interface{ settings() settings }

// SGD is stochastic gradient descent, as in torch.optim.SGD. With momentum it keeps a "momentum_buffer".
type SGD struct {
	LR, Momentum, Dampening, WeightDecay float64
	Nesterov                             bool
}

// Adam is torch.optim.Adam, and keeps an "exp_avg", an "exp_avg_sq" and a "step". A Beta1, Beta2
// or Eps of zero stands for PyTorch's default: 0.9, 0.999 and 1e-8. A rule that sets Beta2 is refused
// unless it sets Beta1 too, which may be [Zero].
type Adam struct{ LR, Beta1, Beta2, Eps, WeightDecay float64 }

// Zero is a beta or an epsilon of exactly 0, where the Go zero value means the default.
const Zero = math.SmallestNonzeroFloat64

// orDefault reads a setting whose Go zero value stands for another.
func orDefault(x, byDefault float64) float64 {
	switch x {
	case 0:
		return byDefault
	case Zero:
		return 0
	}
	return x
}

// AdamW is Adam with weight decay that shrinks the parameters and stays out of the moments.
// A WeightDecay of zero is none, although PyTorch's default is 0.01.
type AdamW Adam

// settings are those of any rule.
type settings struct {
	SGD
	beta1, beta2, eps float64
	isAdam, decoupled bool
	lacksBeta1        bool
	elementwise       *Elementwise // nil for a built-in rule
}

func (r SGD) settings() settings { return settings{SGD: r} }

func (r Adam) settings() settings {
	return settings{
		SGD:   SGD{LR: r.LR, WeightDecay: r.WeightDecay},
		beta1: orDefault(r.Beta1, 0.9), beta2: orDefault(r.Beta2, 0.999), eps: orDefault(r.Eps, 1e-8), isAdam: true,
		lacksBeta1: r.Beta1 == 0 && r.Beta2 != 0,
	}
}

func (r AdamW) settings() settings {
	s := Adam(r).settings()
	s.decoupled = true
	return s
}

func settingsOf(rule Rule) (settings, error) {
	if rule == nil {
		return settings{}, errors.New("the rule is nil")
	}
	s, inf := rule.settings(), math.Inf(1)
	if s.Nesterov && (s.Momentum == 0 || s.Dampening != 0) {
		return s, errors.New("a rule with Nesterov needs Momentum and no Dampening")
	}
	if s.lacksBeta1 {
		return s, errors.New("the rule has a Beta2 and a Beta1 of 0, which is ambiguous: set Beta1 to 0.9 for the default, or to optim.Zero for none")
	}
	if s.elementwise != nil {
		if err := s.elementwise.check(); err != nil {
			return s, err
		}
	}
	return s, cmp.Or(checkBelow("LR", s.LR, inf), checkBelow("WeightDecay", s.WeightDecay, inf),
		checkBelow("Momentum", s.Momentum, inf), checkBelow("Dampening", s.Dampening, inf),
		checkBelow("Beta1", s.beta1, 1), checkBelow("Beta2", s.beta2, 1), checkBelow("Eps", s.eps, inf))
}

func checkBelow(name string, x, limit float64) error {
	if x >= 0 && x < limit {
		return nil
	}
	return fmt.Errorf("%s is %v, and must be at least 0 and below %v", name, x, limit)
}

// describe gives the same text for rules that update alike.
func (s settings) describe() string {
	if s.elementwise != nil {
		return fmt.Sprint("the rule Elementwise", s.elementwise)
	} else if !s.isAdam {
		return fmt.Sprintf("the rule SGD%+v", s.SGD)
	}
	name := "Adam"
	if s.decoupled {
		name = "AdamW"
	}
	return fmt.Sprintf("the rule %s%+v", name, Adam{s.LR, s.beta1, s.beta2, s.eps, s.WeightDecay})
}

// moments returns PyTorch's names for the tensors that the rule keeps for each parameter.
func (s settings) moments() []string {
	switch {
	case s.elementwise != nil:
		return s.elementwise.State
	case s.isAdam:
		return []string{"exp_avg", "exp_avg_sq"}
	case s.Momentum != 0:
		return []string{"momentum_buffer"}
	}
	return nil
}

// countsSteps holds for SGD only with dampening, which spares the first step.
func (s settings) countsSteps() bool {
	return s.isAdam || s.elementwise != nil || s.Momentum != 0 && s.Dampening != 0
}

// at returns the scalars of the step that a parameter has just counted.
func (s settings) at(p *param, gradScale float64) bindings.Rule {
	step, decays := float64(p.step[0]), p.decays
	if p.rate[0] != 0 {
		s.LR = orDefault(p.rate[0], 0) * p.rateScale
	}
	r := bindings.Rule{
		GradScale: gradScale, ValueScale: 1, StepSize: -s.LR,
		Momentum: s.Momentum, Gain: 1, Nesterov: s.Nesterov, Beta1: s.beta1, Beta2: s.beta2, Eps: s.eps,
	}
	if step > 1 {
		r.Gain -= s.Dampening
	}
	if s.isAdam {
		r.StepSize /= 1 - math.Pow(s.beta1, step)
		r.SecondCorrection = math.Sqrt(1 - math.Pow(s.beta2, step))
	}
	if decays && (s.decoupled || s.elementwise != nil) {
		r.ValueScale -= float64(s.LR * s.WeightDecay) // the conversion keeps arm64 from fusing the two
	} else if decays {
		r.GradDecay = s.WeightDecay
	}
	return r
}
