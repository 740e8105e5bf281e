package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/goc10d/goc10d/internal/launcher"
)

// torchrunFlags also have a variable, such as PET_NNODES, which Kubeflow sets.
var torchrunFlags = []string{"nproc-per-node", "nnodes", "node-rank", "master-addr", "master-port", "rdzv-id", "max-restarts"}

func newRunCommand() *cobra.Command {
	spec := launcher.Spec{Ranks: 1, Nodes: 1, Grace: launcher.DefaultGrace, NodeTimeout: launcher.DefaultNodeTimeout}
	var standalone, noLabel bool
	cmd := &cobra.Command{
		Use:   "run [flags] PROGRAM [ARGUMENT...]",
		Short: "Run a program as the ranks of a job",
		Long: `Run starts copies of a program with the variables that torchrun sets, labels
their output, and stops them all when one fails. It exits with the code of the
rank that failed first. Flags may be spelled with dashes or underscores.`,
		Example: `  c10d run -n 4 ./train -epochs 10
  c10d run -n 8 --nnodes 2 --node-rank 0 --master-addr node0 ./train`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 {
				return errors.New("name a program to run, as in: c10d run -n 2 ./train")
			}
			if !standalone {
				err = setFromEnvironment(cmd.Flags())
			} else if spec.Nodes != 1 {
				err = fmt.Errorf("--standalone runs one node, but --nnodes is %d", spec.Nodes)
			}
			if err != nil {
				return err
			}
			if standalone {
				spec.MasterAddr, spec.MasterPort = "", 0
			}
			if noLabel {
				spec.Output = launcher.Unlabelled
			}
			if spec.Path, err = findProgram(args[0]); err != nil {
				return err
			}
			spec.Args = args
			return launcher.Run(cmd.Context(), spec)
		},
	}

	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program is the program's
	flags.SortFlags = false
	flags.VarP(value(&spec.Ranks, parseRanks), "nproc-per-node", "n", "`ranks` on this node, or auto for one per core")
	flags.Var(value(&spec.Nodes, parseNodes), "nnodes", "`nodes` in the job")
	flags.Var(value(&spec.NodeRank, parseInt), "node-rank", "this node's `index`; node 0 serves the store")
	flags.Var(value(&spec.MasterAddr, parseHost), "master-addr", "name or address of node 0, the store's `host` (default on one node: 127.0.0.1)")
	flags.Var(value(&spec.MasterPort, parseInt), "master-port", "the store's `port` (default: a free one, or 29500 on several nodes)")
	flags.BoolVar(&standalone, "standalone", false, "run one node on a free loopback port")
	flags.StringVar(&spec.RunID, "rdzv-id", "", "the job's `id`; nodes with another are refused (default: random)")
	flags.Var(value(&spec.MaxRestarts, parseInt), "max-restarts", "`times` to start all ranks again after one fails")
	flags.Var(value(&spec.NodeTimeout, parseDuration), "node-timeout", "`time` to wait for the other nodes, at the start and at the end")
	flags.Var(value(&spec.Grace, parseDuration), "grace-period", "`time` that ranks get to stop before they are killed")
	flags.BoolVar(&spec.NoToken, "no-token", false, "admit anybody to the store, as Python ranks need")
	flags.BoolVar(&noLabel, "no-label", false, "do not start each line of output with its rank")
	flags.Bool("no-python", false, "accepted as in torchrun; the program is always run directly")
	return cmd
}

func setFromEnvironment(flags *pflag.FlagSet) error {
	for _, name := range torchrunFlags {
		variable := "PET_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		if text := strings.TrimSpace(os.Getenv(variable)); text != "" && !flags.Changed(name) {
			if err := flags.Set(name, text); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	return nil
}

// A programError carries the exit code that a shell gives for a program it cannot run.
type programError struct {
	error
	code int
}

func (e programError) ExitCode() int { return e.code }

func findProgram(name string) (string, error) {
	const cannotExecute, notFound = 126, 127
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	code := cannotExecute
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = notFound
	}
	err = fmt.Errorf("cannot run %q: %w", name, errors.Unwrap(err))
	if _, statErr := os.Stat(name); statErr == nil && !strings.Contains(name, "/") {
		err = fmt.Errorf("%w; for the one in this directory, write ./%s", err, name)
	}
	return "", programError{err, code}
}
