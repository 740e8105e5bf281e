// Command c10d starts distributed jobs and measures collectives.
//
//	c10d run -n 4 ./train -epochs 10
//	c10d bench -n 2 --op all_reduce --sizes 8,64KiB,16MiB
//	c10d doctor
//	c10d top
//	c10d trace traces
//	c10d checkpoint list model
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/goc10d/goc10d/internal/launcher"
)

func main() {
	cmd, err := newRootCommand().ExecuteC()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", cmd.CommandPath(), err)
	}
	os.Exit(launcher.ExitCode(err))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "c10d",
		Short:         "Start distributed jobs and measure collectives",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newRunCommand(), newBenchCommand(), newDoctorCommand(), newTopCommand(), newTraceCommand(), newCheckpointCommand())
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	return root
}
