package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/internal/training/safetensors"
)

func newCheckpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "List, verify or merge a checkpoint",
		Long: `A checkpoint's PATH is a safetensors file, a Hugging Face index, or a folder
that goc10d, Hugging Face or PyTorch's HuggingFaceStorageWriter has written.`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%q is not list, verify or merge; write one of those before the path", args[0])
			}
			return cmd.Help()
		},
	}
	add := func(use, short string, args int, run func(*cobra.Command, *safetensors.Checkpoint, []string) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, given []string) error {
			if len(given) != args {
				return fmt.Errorf("write c10d checkpoint %s", use)
			}
			c, err := safetensors.Open(given[0])
			if err != nil {
				return fmt.Errorf("%s: %w", given[0], err)
			}
			defer c.Close()
			return run(cmd, c, given)
		}}
		cmd.AddCommand(sub)
		return sub
	}
	add("list PATH", "List the tensors and the metadata", 1, listCheckpoint)
	add("verify PATH", "Read every element, and check it if there are checksums", 1, verifyCheckpoint)
	var merge mergeFlags
	merge.addTo(add("merge PATH TARGET", "Write the tensors whole, into one file or for Hugging Face", 2, merge.run))
	return cmd
}

func listCheckpoint(cmd *cobra.Command, c *safetensors.Checkpoint, _ []string) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, t := range c.Tensors {
		dtype := printable(t.DTypeName)
		if t.DType != 0 {
			dtype = t.DType.String()
		}
		fmt.Fprintf(table, "%s\t%s\t%v\n", printable(t.Name), dtype, t.Shape)
	}
	for _, key := range slices.Sorted(maps.Keys(c.Metadata)) {
		fmt.Fprintf(table, "metadata %s: %s\n", printable(key), printable(c.Metadata[key]))
	}
	fmt.Fprintf(table, "%s\n%s", summarize(c), reservations(c))
	return table.Flush()
}

// printable quotes text from a file or a job if it could act on a terminal, break a line or pass for quoted.
func printable(text string) string {
	if text == "" || text[0] == '"' || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func summarize(c *safetensors.Checkpoint) string {
	var bytes int64
	for _, t := range c.Tensors {
		bytes += t.Bytes()
	}
	return fmt.Sprintf("%d tensor(s) of %d bytes in %d file(s)", len(c.Tensors), bytes, c.Files())
}

func verifyCheckpoint(cmd *cobra.Command, c *safetensors.Checkpoint, _ []string) error {
	if err := c.Verify(cmd.Context()); err != nil {
		return err
	}
	verdict := "readable, but without checksums that would show a changed element"
	if c.HasChecksums {
		verdict = "as saved, and all checksums match"
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n%s", summarize(c), verdict, reservations(c))
	return err
}

// reservations has a line for each reason why the tensors may not be all that the path holds, or once held.
func reservations(c *safetensors.Checkpoint) string {
	var text strings.Builder
	if c.Doubt != "" {
		fmt.Fprintf(&text, "it may be incomplete: %s\n", c.Doubt)
	}
	for _, name := range c.Unread {
		fmt.Fprintf(&text, "not read, as it is no part of this checkpoint: %s\n", printable(name))
	}
	return text.String()
}
