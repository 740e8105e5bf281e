package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/tensor"
)

func newDoctorCommand() *cobra.Command {
	var isLocal bool
	timeout := 30 * time.Second
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Say which backends and devices work, and which links between a job's hosts fail",
		Long: `Doctor lists the backends with their libraries' versions, and the devices. For those that
do not work it says why. Build tags are per program: it describes one built like this one.
These findings do not change its exit code.

Started as a job of several ranks, it also connects from every host to every other. Rank 0
prints the report, and all ranks exit with 1 if a link fails or could not be tested.`,
		Example: `  c10d doctor
  srun -N 4 c10d doctor
  c10d run --nnodes 2 --node-rank 0 --master-addr node0 c10d doctor`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return fmt.Errorf("--timeout must be above zero, not %v", timeout)
			}
			sections := []section{backendSection(), deviceSection(), environmentSection()}
			if isLocal || !rendezvous.Launched(nil) {
				return printSections(cmd.OutOrStdout(), sections...)
			}
			return examineJob(cmd.Context(), cmd.OutOrStdout(), sections, timeout)
		},
	}
	cmd.Flags().BoolVar(&isLocal, "local", false, "report on this process alone, and contact no other")
	cmd.Flags().Var(flagvalue.New(&timeout, flagvalue.ParseDuration), "timeout", "how long to wait for the job's other ranks")
	return cmd
}

type section struct {
	title    string
	findings []finding
}

// A finding has the detail of something that works, or else an error.
type finding struct {
	name, detail string
	err          error
}

func backendSection() section {
	s := section{title: "Backends"}
	for _, b := range c10d.Backends() {
		s.findings = append(s.findings, finding{b.Name, b.Detail, b.Err})
	}
	return s
}

func deviceSection() section {
	s := section{title: "Devices"}
	gpus, err := tensor.Devices("cuda")
	if err != nil {
		s.findings = append(s.findings, finding{name: "cuda", err: err})
	}
	for _, gpu := range gpus {
		detail := fmt.Sprintf("%s, %.1f GiB", gpu.Model, float64(gpu.MemoryBytes)/(1<<30))
		s.findings = append(s.findings, finding{name: gpu.Device.String(), detail: detail})
	}
	virtual, err := tensor.Devices("virtual")
	s.findings = append(s.findings, finding{"virtual", fmt.Sprint(len(virtual), " devices in host memory"), err})
	return s
}

func environmentSection() section {
	plan, err := c10d.Config{}.Explain()
	return section{"Environment", []finding{{"Init", plan, err}}}
}

func printSections(out io.Writer, sections ...section) error {
	var text []byte
	for i, s := range sections {
		if i > 0 {
			text = append(text, '\n')
		}
		text = fmt.Appendln(text, s.title)
		for _, f := range s.findings {
			verdict, detail := "ok", f.detail
			if f.err != nil {
				verdict, detail = "no", f.err.Error()
			}
			text = fmt.Appendf(text, "  %s\t%s\t%s\n", f.name, verdict, detail)
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := table.Write(text); err != nil {
		return err
	}
	return table.Flush()
}
