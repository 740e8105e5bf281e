package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/internal/facade/flight"
)

func newTraceCommand() *cobra.Command {
	var number int
	var timeline string
	cmd := &cobra.Command{
		Use:   "trace DIR",
		Short: "Say where the ranks diverged or who is the straggler, and write a timeline",
		Long: `Trace reads the flight records that ranks wrote into their C10D_TRACE_DIR. It says where
they diverged, who was late, who left no record and who is the straggler, and writes a
timeline that https://ui.perfetto.dev opens. Its findings do not change its exit code.`,
		Example: `  C10D_TRACE_DIR=traces c10d run -n 4 ./train
  c10d trace traces`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			attempts, err := readAttempts(cmd, args[0])
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("attempt") {
				number = len(attempts)
			}
			if number < 1 || number > len(attempts) {
				return fmt.Errorf("--attempt is %d, and %s has attempts 1 to %d", number, args[0], len(attempts))
			}
			attempt := attempts[number-1]
			lines := attempt.Diagnose()
			if len(attempts) > 1 {
				heading := fmt.Sprintf("attempt %d of %d, %q; --attempt picks another", number, len(attempts), attempt.ID)
				lines = append([]string{heading}, lines...)
			}
			if _, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(lines, "\n")); err != nil {
				return err
			}
			path := cmp.Or(timeline, filepath.Join(args[0], flight.TimelineName))
			if err := writeTimeline(attempt, path); err != nil {
				return fmt.Errorf("write the timeline (--output puts it elsewhere): %w", err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "timeline for https://ui.perfetto.dev: %s\n", path)
			return err
		},
	}
	cmd.Flags().IntVar(&number, "attempt", 0, "which run of the job to read, counted from 1 (default: the last)")
	cmd.Flags().StringVarP(&timeline, "output", "o", "", "where the timeline goes (default: DIR/"+flight.TimelineName+")")
	return cmd
}

// readAttempts returns at least one attempt, and warns of the files that it skips.
func readAttempts(cmd *cobra.Command, dir string) ([]*flight.Attempt, error) {
	attempts, skipped, err := flight.Read(dir)
	if err != nil {
		return nil, err
	}
	const maxWarnings = 5
	for _, why := range skipped[:min(len(skipped), maxWarnings)] {
		cmd.PrintErrf("%s: skipped %v\n", cmd.CommandPath(), why)
	}
	if len(skipped) > maxWarnings {
		cmd.PrintErrf("%s: skipped %d files in all\n", cmd.CommandPath(), len(skipped))
	}
	if len(attempts) == 0 {
		return nil, fmt.Errorf("%s holds no flight record; ranks write theirs into C10D_TRACE_DIR on a failure or on request", dir)
	}
	return attempts, nil
}

func writeTimeline(attempt *flight.Attempt, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(attempt.WriteTimeline(file), file.Close())
}
