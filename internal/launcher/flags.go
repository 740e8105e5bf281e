package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
)

// A Flag is one of the flags of c10d run.
type Flag struct {
	Name, Short, Usage string // without a Usage, it is left out of the help
	Value              flagvalue.Value
	// own marks a flag that torchrun lacks, and that therefore has no PET_ variable.
	own bool
}

// Flags are the flags of c10d run, most of which are torchrun's, and what they have been set to.
type Flags struct {
	// List is for the caller to register and parse.
	List []Flag
	// These say how to run the program, which is the caller's part.
	NoPython, Module, RunPath bool

	spec       Spec
	rdzv       rdzvFlags
	standalone bool
	noLabel    bool
}

// NewFlags returns the flags with their defaults.
func NewFlags() *Flags {
	f := &Flags{spec: NewSpec()}
	s := &f.spec
	ignored := flagvalue.Func(func(string) error { return nil })
	f.List = []Flag{
		{Name: "nproc-per-node", Short: "n", Value: flagvalue.New(&s.Ranks, ParseRanks),
			Usage: "`ranks` on this node; gpu or cpu for one per GPU or core, auto for the first that there is"},
		{Name: "nnodes", Value: flagvalue.New(&s.Nodes, s.parseNodes), Usage: "`nodes` in the job, or MIN:MAX to let them come and go"},
		{Name: "min-ranks", own: true, Value: flagvalue.New(&s.MinRanks, parseMinRanks),
			Usage: "go on with as few as these `ranks` when others are lost; the program must call elastic.Run"},
		{Name: "node-rank", Value: flagvalue.Func(f.rdzv.setNodeRank), Usage: "this node's `index`; node 0 serves the store"},
		{Name: "master-addr", Value: flagvalue.New(&s.MasterAddr, parseHost),
			Usage: "name or address of node 0, the store's `host` (default on one node: 127.0.0.1)"},
		{Name: "master-port", Value: flagvalue.New(&s.MasterPort, flagvalue.ParseInt),
			Usage: "the store's `port` (default: a free one, or 29500 on several nodes)"},
		{Name: "standalone", Value: flagvalue.Bool(&f.standalone), Usage: "run one node on a free loopback port"},
		{Name: "rdzv-endpoint", Value: flagvalue.Func(f.rdzv.setEndpoint), Usage: "the store's `host:port`, in place of the two flags above"},
		{Name: "rdzv-backend", Value: flagvalue.Func(f.rdzv.setBackend), Usage: "`name`: static, or c10d for nodes that need no --node-rank"},
		{Name: "rdzv-conf", Value: flagvalue.Func(s.setRdzvConf), Usage: "`settings` such as join_timeout=900,is_host=1"},
		{Name: "rdzv-id", Value: flagvalue.New(&s.RunID, flagvalue.ParseString), Usage: "the job's `id`; nodes with another are refused (default: random)"},
		{Name: "max-restarts", Value: flagvalue.New(&s.MaxRestarts, flagvalue.ParseInt), Usage: "`times` to start all ranks again after one fails; in an elastic job, to replace a rank of this node"},
		{Name: "node-timeout", own: true, Value: flagvalue.New(&s.NodeTimeout, flagvalue.ParseDuration),
			Usage: "`time` to wait for the other nodes, at the start and at the end"},
		{Name: "grace-period", own: true, Value: flagvalue.New(&s.Grace, flagvalue.ParseDuration),
			Usage: "`time` that ranks get to stop before they are killed"},
		{Name: "shutdown-timeout", Value: flagvalue.New(&s.Grace, flagvalue.ParseDuration)},
		{Name: "no-token", own: true, Value: flagvalue.Bool(&s.NoToken), Usage: "admit anybody to the store, as Python ranks on several hosts need; so does C10D_NO_TOKEN=1"},
		{Name: "role", Value: flagvalue.New(&s.Role, flagvalue.ParseString), Usage: "the `name` that the ranks get as ROLE_NAME"},

		{Name: "log-dir", Value: flagvalue.New(&s.logDir, flagvalue.ParseString), Usage: "`folder` for a log of each rank's output"},
		{Name: "redirects", Short: "r", Value: flagvalue.Func(s.redirects.set),
			Usage: "`streams` to log and not show: 1 for stdout, 2 for stderr, 3 for both, or by local rank as in 0:1,1:3"},
		{Name: "tee", Short: "t", Value: flagvalue.Func(s.tee.set), Usage: "`streams` to log and show"},
		{Name: "local-ranks-filter", Value: flagvalue.Func(s.setShown), Usage: "show the output of these local `ranks` alone, as in 0,1"},
		{Name: "log-line-prefix-template", Value: verbatim{&s.output}, Usage: "`label` of each line, with ${rank}, ${local_rank}, ${role_name} or ${hostname}"},
		{Name: "no-label", own: true, Value: flagvalue.Bool(&f.noLabel), Usage: "do not start each line of output with its rank"},

		{Name: "module", Short: "m", Value: flagvalue.Bool(&f.Module), Usage: "run the program as a Python module"},
		{Name: "no-python", Value: flagvalue.Bool(&f.NoPython), Usage: "run the program directly, even if its name ends in .py"},
		{Name: "run-path", Value: flagvalue.Bool(&f.RunPath)},

		// Exits are noticed at once, ranks are always programs, and the others reach node 0 by the endpoint.
		{Name: "monitor-interval", Value: ignored},
		{Name: "start-method", Value: ignored},
		{Name: "local-addr", Value: ignored},
		{Name: "signals-to-handle", Value: flagvalue.Func(checkSignals)},
	}
	return f
}

// Abbreviations maps each start of a name that only one of torchrun's flags has to that name.
// Python's argparse takes them, so command lines with --nnode are common.
func (f *Flags) Abbreviations() map[string]string {
	names := slices.Collect(maps.Keys(Unsupported))
	for _, flag := range f.List {
		if !flag.own {
			names = append(names, flag.Name)
		}
	}
	meanings := map[string]string{}
	for _, name := range names {
		for end := 1; end < len(name); end++ {
			if !slices.ContainsFunc(names, func(other string) bool { return other != name && strings.HasPrefix(other, name[:end]) }) {
				meanings[name[:end]] = name
			}
		}
	}
	return meanings
}

// Unsupported holds the flags of torchrun that c10d run cannot honour, each with what to do instead.
var Unsupported = map[string]string{
	"duplicate-stderr-filters": "write --log-dir, and grep the logs",
	"duplicate-stdout-filters": "write --log-dir, and grep the logs",
	"event-log-handler":        "leave it out: the launcher reports on standard error",
	"logs-specs":               "write --log-dir, --redirects or --tee",
	"numa-binding":             "make the program a script that runs numactl by its LOCAL_RANK",
	"print-completion":         "write c10d completion bash, zsh or fish",
	"virtual-local-rank":       "choose the device by LOCAL_RANK, or make the program a script that sets CUDA_VISIBLE_DEVICES",
}

// Spec completes the flags from their PET_ variables. given reports whether the command line had a flag.
func (f *Flags) Spec(given func(name string) bool) (Spec, error) {
	if err := f.setFromEnvironment(given); err != nil {
		return Spec{}, err
	}
	s := f.spec
	if f.noLabel {
		s.label = ""
	}
	if !f.standalone {
		err := f.rdzv.apply(&s)
		return s, err
	}
	if s.Nodes != 1 {
		return s, fmt.Errorf("--standalone runs one node, but --nnodes is %d", s.Nodes)
	}
	s.MasterAddr, s.MasterPort = "", 0
	return s, nil
}

func (f *Flags) setFromEnvironment(given func(name string) bool) error {
	// A flag also beats the variables of other flags that mean the same.
	beatenBy := map[string][]string{"rdzv-endpoint": {"master-addr", "master-port"}, "shutdown-timeout": {"grace-period"}}
	// These say where the job's nodes are, which --standalone settles.
	placing := []string{"nnodes", "node-rank", "master-addr", "master-port", "rdzv-endpoint", "rdzv-backend", "rdzv-conf", "rdzv-id"}
	for _, flag := range f.List {
		if flag.own || given(flag.Name) || slices.ContainsFunc(beatenBy[flag.Name], given) ||
			given("standalone") && f.standalone && slices.Contains(placing, flag.Name) {
			continue
		}
		variable := "PET_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if text := os.Getenv(variable); strings.TrimSpace(text) != "" {
			if err := flag.Value.Set(text); err != nil {
				return fmt.Errorf("%s=%.100q: %w", variable, text, err)
			}
		}
	}
	return nil
}

// SpecFromEnvironment describes a node of so many ranks, and of the job that the PET_ variables
// name if it has several nodes. Otherwise they are meant for another launcher.
func SpecFromEnvironment(ranks int) (Spec, error) {
	f := NewFlags()
	f.spec.Ranks = ranks
	if nodes, _ := f.spec.parseNodes(cmp.Or(strings.TrimSpace(os.Getenv("PET_NNODES")), "1")); nodes == 1 {
		return f.spec, nil
	}
	return f.Spec(func(name string) bool { return name == "nproc-per-node" })
}

// parseNodes returns the most nodes, and notes the fewest if text is a range.
func (s *Spec) parseNodes(text string) (int, error) {
	first, second, isRange := strings.Cut(text, ":")
	least, err := flagvalue.ParseInt(strings.TrimSpace(first))
	if s.MinNodes = 0; !isRange {
		return least, err
	}
	most, mostErr := flagvalue.ParseInt(strings.TrimSpace(second))
	if err != nil || mostErr != nil || least < 1 || least > most {
		return 0, errors.New("want a number of nodes, or MIN:MAX with MIN from 1 to MAX")
	}
	if least < most {
		s.MinNodes = least
	}
	return most, nil
}

func parseMinRanks(text string) (int, error) {
	n, err := flagvalue.ParseInt(text)
	if err == nil && n < 1 {
		err = errors.New("a job needs at least 1 rank")
	}
	return n, err
}

func checkSignals(text string) error {
	forwarded := []string{"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"}
	for _, name := range flagvalue.List(strings.ToUpper(text)) {
		if !slices.Contains(forwarded, name) {
			return fmt.Errorf("send one of %s, which always reach the ranks", strings.Join(forwarded, ", "))
		}
	}
	return nil
}
