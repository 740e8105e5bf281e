package gorgoniaddp

import (
	"hash/maphash"

	"gorgonia.org/gorgonia"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A gradient follows one parameter's gradient through a step.
//
// The tape machine has no hooks, but it adds to a gradient through that tensor's engine, which can
// be replaced. Nothing promises that: every new machine resets the engines, and anyone may add to a
// gradient or change it in another way. So the hook sends a copy, and Step compares digests to learn
// whether the copy was the final one.
type gradient struct {
	solver *Solver
	node   *gorgonia.Node
	param  int           // its index in the ddp.Module
	copy   tensor.Tensor // what the DDP averages
	live   tensor.Tensor // what Gorgonia adds to, as the last step found it

	hooked   *gt.Dense // nil for a scalar, which has no engine
	adds     int       // in this step
	lastAdds int       // in the last step that had any: the best guess at which addition is final
	sent     bool
	digest   uint64 // of what was sent
}

// hook is the engine of a hooked tensor, and of any clone that a solver makes of it.
type hook struct {
	gt.StdEng
	gradient *gradient
}

// Add is how the machine computes a += b.
func (h hook) Add(a, b gt.Tensor, opts ...gt.FuncOpt) (gt.Tensor, error) {
	sum, err := h.StdEng.Add(a, b, opts...)
	if g := h.gradient; err == nil && sum == gt.Tensor(g.hooked) && !g.solver.muted {
		if g.adds++; g.adds == max(g.lastAdds, 1) {
			g.sendEarly()
		}
	}
	return sum, err
}

// sendEarly leaves a failure for Step to meet again, where it can be reported.
func (g *gradient) sendEarly() {
	digest, err := g.digestOfLive()
	if err == nil && g.load() == nil && g.solver.ddp.Ready(g.param) == nil {
		g.sent, g.digest = true, digest
	}
}

// stale reports whether the gradient has changed since it was sent.
func (g *gradient) stale() bool {
	if !g.sent {
		return false
	}
	digest, err := g.digestOfLive()
	return err != nil || digest != g.digest
}

var seed = maphash.MakeSeed()

func (g *gradient) digestOfLive() (uint64, error) {
	data, err := tensorutil.HostBytes(g.live)
	return maphash.Bytes(seed, data), err
}

func (g *gradient) load() error { return tensor.Copy(g.copy, g.live) }

func (g *gradient) store() error { return tensor.Copy(g.live, g.copy) }

// locate runs at every step, as Gorgonia makes gradients during the first run and is free to
// replace them later. It also renews the hook.
func (g *gradient) locate() error {
	live, err := gradOf(g.node)
	if err != nil {
		return invalidParam(g.node, err)
	}
	g.live = live
	g.unhook()
	value, _ := g.node.Grad() // gradOf has just read it
	if d, ok := value.(*gt.Dense); ok && isStandard(d.Engine()) {
		g.hooked = d
		gt.WithEngine(hook{gradient: g})(d)
	}
	return nil
}

// isStandard tells the engines that a hook can stand in for from one that the user chose.
func isStandard(e gt.Engine) bool {
	switch e.(type) {
	case gt.StdEng, gorgonia.StandardEngine:
		return true
	}
	return false
}

func (g *gradient) unhook() {
	if g.hooked != nil && g.hooked.Engine() == gt.Engine(hook{gradient: g}) {
		gt.WithEngine(gorgonia.StandardEngine{})(g.hooked)
	}
	g.hooked = nil
}

func (g *gradient) endStep() {
	if g.adds > 0 {
		g.lastAdds = g.adds
	}
	g.adds, g.sent = 0, false
}
