package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/goc10d/goc10d/internal/facade/inspect"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
	"github.com/goc10d/goc10d/internal/platform"
	"github.com/goc10d/goc10d/internal/timeouts"
)

type topOptions struct {
	once, json bool
	interval   time.Duration
	dump       string
}

func newTopCommand() *cobra.Command {
	o := topOptions{interval: time.Second}
	cmd := &cobra.Command{
		Use:   "top [PID|JOB]",
		Short: "Show what the ranks of a running job do, and whom they wait for",
		Long: `Top shows all ranks of a job of yours that has a rank on this host. The job needs no
preparation. If you run several, name one by its ID, or by the process of a rank or of its launcher.
In a terminal the view refreshes until you press q.`,
		Example: `  c10d top
  c10d top --json 4711 | jq .stragglers
  c10d top --dump traces && c10d trace traces`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.interval < timeouts.Poll {
				return fmt.Errorf("--interval is %v, and the least is %v", o.interval, timeouts.Poll)
			}
			if cmd.Flags().Changed("dump") && o.dump == "" {
				return errors.New("--dump needs the name of a folder")
			}
			job, err := findJob(cmd.Context(), strings.TrimSpace(strings.Join(args, "")))
			if err != nil {
				return err
			}
			return o.run(cmd, job)
		},
	}
	cmd.Flags().BoolVar(&o.once, "once", false, "print one table and exit, as when the output is no terminal")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object and exit")
	cmd.Flags().Var(flagvalue.New(&o.interval, flagvalue.ParseDuration), "interval", "the `time` between two samples")
	cmd.Flags().StringVar(&o.dump, "dump", "", "write the ranks' flight records into `DIR`, for c10d trace, and exit")
	cmd.MarkFlagsMutuallyExclusive("dump", "json")
	return cmd
}

func (o topOptions) run(cmd *cobra.Command, job inspect.Job) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	if o.dump != "" {
		return dumpRecords(cmd, job, o.dump)
	}
	w := inspect.Watch(job, o.interval)
	defer w.Close()
	if file, ok := out.(*os.File); ok && !o.once && !o.json && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		return showLive(ctx, file, w)
	}
	report, err := w.Next(ctx)
	switch {
	case err != nil:
		return err
	case o.json:
		return json.NewEncoder(out).Encode(report)
	}
	return printLines(out, topLines(report, unlimited))
}

func printLines(out io.Writer, lines []string) error {
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
	}
	return nil
}

func findJob(ctx context.Context, which string) (inspect.Job, error) {
	jobs, err := inspect.Find(ctx, which)
	const advice = "run c10d top as the job's user, on a host and in a container that has one of its ranks, once Init has returned there"
	switch {
	case err != nil:
		return inspect.Job{}, fmt.Errorf("cannot look for jobs: %w", err)
	case len(jobs) == 1:
		return jobs[0], nil
	case len(jobs) == 0 && which == "":
		return inspect.Job{}, errors.New("found no job of yours: " + advice)
	case len(jobs) == 0:
		return inspect.Job{}, fmt.Errorf("found no job of yours with the process or ID %q: %s", which, advice)
	}
	rows := [][]string{{"PID", "RANKS", "JOB", "COMMAND"}}
	for _, j := range jobs {
		process, _ := platform.ReadProcess(fmt.Sprint(j.PID())) // the other columns serve
		rows = append(rows, []string{fmt.Sprint(j.PID()), fmt.Sprint(j.Size), j.Attempt, cut(printable(strings.TrimSpace(strings.ReplaceAll(process.Title, "\x00", " "))), 60)})
	}
	return inspect.Job{}, fmt.Errorf("found %d jobs of yours; name one by its PID or JOB, as in c10d top %d\n%s",
		len(jobs), jobs[0].PID(), strings.Join(align(rows, 0, 1), "\n"))
}

func dumpRecords(cmd *cobra.Command, job inspect.Job, dir string) error {
	client := job.Connect()
	defer client.Close()
	records, absent := client.Records(cmd.Context())
	for _, state := range slices.Sorted(maps.Keys(absent)) {
		cmd.PrintErrf("%s: no record of %s (%s)\n", cmd.CommandPath(), fault.Ranks(absent[state]), state)
	}
	if len(records) == 0 {
		return errors.New("no rank gave a flight record")
	}
	for _, record := range records {
		if _, err := record.Write(dir); err != nil {
			return fmt.Errorf("write the flight records: %w", err)
		}
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "wrote %d flight records for c10d trace into %s\n", len(records), dir)
	return err
}
