package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func newDoctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say which backends and devices work here, and what Init makes of the environment",
		Long: `Doctor lists the backends with their libraries' versions, and the devices. For those that
do not work it says why. Build tags are per program: it describes one built like this one.
It contacts no other process, and its findings do not change its exit code.`,
		Example: `  c10d doctor
  srun -n 2 c10d doctor`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printSections(cmd.OutOrStdout(), backendSection(), deviceSection(), environmentSection())
		},
	}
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
