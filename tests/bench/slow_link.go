package main

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A progress is one line of examples/gpt: the mean loss of the steps since the line before.
type progress struct{ step, loss, seconds float64 }

var progressLine = regexp.MustCompile(`(?m)^step (\d+)/\d+  loss (\S+) .* (\S+)s$`)

// parseCurve takes the mean time of a step for the sample's.
func parseCurve(text []byte) ([]sample, error) {
	var s sample
	for _, match := range progressLine.FindAll(text, -1) {
		var p progress
		if _, err := fmt.Sscan(progressLine.ReplaceAllString(string(match), "$1 $2 $3"), &p.step, &p.loss, &p.seconds); err != nil {
			return nil, fmt.Errorf("it printed %q: %w", match, err)
		}
		s.curve, s.Micros = append(s.curve, p), 1e6*p.seconds/p.step
	}
	if len(s.curve) < smoothedLines {
		return nil, fmt.Errorf("it printed %q, which is no curve of losses", text)
	}
	return []sample{s}, nil
}

// smoothedLines are averaged, so that a run does not reach a loss by a stretch of easy batches.
const smoothedLines = 4

// smoothed returns one point that is NaN if the contender has not run.
func (t table) smoothed(c contender) (curve []progress) {
	for _, s := range t.entries[c.name].samples[0] {
		for end := smoothedLines; end <= len(s.curve); end++ {
			p := progress{seconds: s.curve[end-1].seconds}
			for _, line := range s.curve[end-smoothedLines : end] {
				p.loss += line.loss / smoothedLines
			}
			curve = append(curve, p)
		}
	}
	if curve == nil {
		return []progress{{loss: math.NaN(), seconds: math.NaN()}}
	}
	return curve
}

func (t table) finalLoss(c contender) float64 {
	curve := t.smoothed(c)
	return curve[len(curve)-1].loss
}

func (t table) secondsToReach(c contender, loss float64) float64 {
	curve := t.smoothed(c)
	if i := slices.IndexFunc(curve, func(p progress) bool { return p.loss <= loss }); i >= 0 {
		return curve[i].seconds
	}
	return math.Inf(1)
}

func slowLink() comparison {
	onLink := func(c contender, program ...string) contender {
		c.command = func(task, []int) []string {
			return append([]string{"tests/bench/two_hosts.sh", "100mbit", c10dPath, "1"}, program...)
		}
		c.namespace, c.once = true, true
		return c
	}
	gpt := func(name string, steps int, flags string) contender {
		c := goc10d(name)
		c.build, c.parseAs = append(c.build, "./examples/gpt"), parseCurve
		return onLink(c, slices.Concat([]string{"env", "GOMAXPROCS=1", buildDir + "gpt", "-steps", strconv.Itoa(steps)},
			strings.Fields("-replicas 2 -shards 1 -batch 2 -length 16 -lr 0.002 -sample 1 "+flags))...)
	}
	plain, compressed, local := gpt("goc10d", 2000, ""), gpt("goc10d, CompressInt8", 2000, "-int8"), gpt("goc10d, localsgd", 8000, "-every 100")
	peer := onLink(pytorch, "--no-token", "env", "TORCH_CPP_LOG_LEVEL=ERROR", python, "tests/bench/peers/torch_slow_link_bench.py")
	peer.name = "PyTorch, bfloat16 hook"
	sooner := func(t table) float64 {
		return t.secondsToReach(plain, t.finalLoss(plain)) / t.secondsToReach(local, t.finalLoss(plain))
	}
	worse := func(t table) float64 { return 100 * math.Abs(t.finalLoss(compressed)/t.finalLoss(plain)-1) }
	return comparison{
		name: "slow-link", title: "A step of examples/gpt between two hosts at 100 Mbit/s", task: task{op: "slow_link", ranks: 2}, sizes: []int{0},
		contenders: []contender{plain, compressed, local, peer},
		ratios:     []ratio{{[]contender{peer}, compressed, 0}, {[]contender{peer}, local, 0}},
		targets: []target{
			{what: "time to the last loss of plain averaging, goc10d ÷ goc10d, localsgd", figure: sooner, bound: 10},
			ratio{[]contender{plain}, compressed, 0}.eachAtLeast(3),
			{what: "difference in the last loss with CompressInt8, percent", figure: worse, bound: 2, atMost: true},
		},
	}
}
