package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/internal/launcher"
	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
)

func newRunCommand() *cobra.Command {
	given := launcher.NewFlags()
	cmd := &cobra.Command{
		Use:   "run [flags] PROGRAM [ARGUMENT...]",
		Short: "Run a program as the ranks of a job",
		Long: `Run starts copies of a program or a Python script with the variables that torchrun
sets, labels their output, and stops them all when one fails. It exits with the code of
the rank that failed first. It takes torchrun's flags, with dashes or underscores, and
their PET_ variables. With --min-ranks, a program that calls elastic.Run goes on
without a rank that is lost, and only that rank is replaced.`,
		Example: `  c10d run -n 4 ./train -epochs 10
  c10d run -n 4 --min-ranks 2 --max-restarts 3 ./train
  c10d run -n 8 --nnodes 2 --node-rank 0 --master-addr node0 ./train
  c10d run -n gpu --nnodes 2 --rdzv-backend c10d --rdzv-endpoint node0 --no-token train.py`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a program to run, as in: c10d run -n 2 ./train")
			}
			spec, err := given.Spec(cmd.Flags().Changed)
			if err != nil {
				return err
			}
			if err := setProgram(&spec, given, args); err != nil {
				return err
			}
			return launcher.Run(cmd.Context(), spec)
		},
	}

	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program is the program's
	flags.SortFlags = false
	for _, f := range given.List {
		flag := flags.VarPF(f.Value, f.Name, f.Short, f.Usage)
		if flag.Hidden = f.Usage == ""; f.Value.Type() == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
	for name, advice := range launcher.Unsupported {
		refuse := flagvalue.Func(func(string) error { return fmt.Errorf("only torchrun has it; %s", advice) })
		flag := flags.VarPF(refuse, name, "", "")
		flag.Hidden, flag.NoOptDefVal = true, "true"
	}
	for short, name := range given.Abbreviations() {
		flag := flags.VarPF(flagvalue.Func(func(text string) error { return flags.Set(name, text) }), short, "", "")
		flag.Hidden, flag.NoOptDefVal = true, flags.Lookup(name).NoOptDefVal
	}
	return cmd
}
