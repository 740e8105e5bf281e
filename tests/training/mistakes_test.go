//go:build cgo

package training

import (
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
)

// A mistake is one that a user's program might make.
type mistake string

const (
	clashingName       mistake = "two stages have a parameter of one name"
	forgottenPlacement mistake = "one part has no placement"
	noPlacements       mistake = "no part has a placement"
	unlikeRate         mistake = "one rank sets another rate"
	unlikeDecay        mistake = "one stage spares the tied parameter its decay"
	unlikeRule         mistake = "one stage gives the tied parameter another rule"
	droppedLayer       mistake = "the resumed model lacks a layer"
)

// A part that passes for the whole shows in the first comparison that it meets.
const partForWhole = `give it a Placement|mesh\.Placement|does not fit the shape|ranks disagree: .*has .*float64\[`

// messages match what at least one rank is told of each mistake.
var messages = map[mistake]string{
	clashingName:       `both have the name "a.weight"`,
	forgottenPlacement: partForWhole,
	noPlacements:       partForWhole,
	unlikeRate:         `learning rate 0.011|differ in step|with different values`,
	unlikeDecay:        `NoDecay`,
	unlikeRule:         `the rule`,
	droppedLayer:       `"b.bias`,
}

// allows reports whether the mistake can be made in this run. Where the ranks of the parts have batches of
// their own, equal parts without a placement are a smaller model that is right in itself, so only a load can tell.
func (r run) allows(m mistake) bool {
	switch m {
	case clashingName:
		return r.Stages > 1
	case forgottenPlacement, noPlacements:
		return r.Parts > 1 && r.layers[1].shape[r.layers[1].dim] > 1 && (r.PartsIn == "" || r.from > 0)
	case unlikeRate:
		return r.size() > r.Stages || r.Stages > 1 && r.isTied
	case unlikeDecay, unlikeRule:
		return r.Stages > 1 && r.isTied
	default:
		return r.from > 0
	}
}

// plantInPart reports whether the model keeps the part.
func (x *rank) plantInPart(p *part) bool {
	switch {
	case x.mistake == clashingName && p.name == "b.weight":
		p.name = "a.weight"
	case x.mistake == forgottenPlacement && p.name == "a.weight", x.mistake == noPlacements:
		p.placement = mesh.Placement{}
	}
	return x.mistake != droppedLayer || p.name != "b.bias"
}

func (x *rank) noDecay(name string) bool {
	return !decays(name) || x.mistake == unlikeDecay && name == tiedName && x.stages.Rank() == 0
}

func (x *rank) ownRule(name string) optim.Rule {
	if x.mistake == unlikeRule && name == tiedName && x.stages.Rank() == 0 {
		return rule{x.ruleOf(name).algorithm, 7}.forLibrary()
	}
	return x.ruleFor[name].forLibrary()
}

func (x *rank) rateBefore(step int) (float64, bool) {
	if x.mistake == unlikeRate && step == x.to-1 && x.world.Rank() == 0 {
		return 0.011, true
	}
	rate, ok := x.rates[step]
	return rate, ok
}
