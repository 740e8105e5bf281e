package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const changelog = "# Changelog\n\n`./c10d.Preamble: removed`\n\n" +
	"## Upgrading from 2222222\n\n" +
	"- Call `Dial`. `./c10d.Connect: removed`\n" +
	"- Pass a slice.\n  `./c10d.(*Group).Sum: changed from func(int) to func([]int)`\n" +
	"- The text ./c10d.Prose: removed is no quotation.\n\n" +
	"## Upgrading from 1111111\n\n- `./c10d.Old: removed`\n"

func checkBreaks(t *testing.T, breaks string) (output string, _ error) {
	// Go's test cache notices a change to the script only if the test reads it.
	script, err := os.ReadFile("check-breaks.sh")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "CHANGELOG.md")
	require.NoError(t, os.WriteFile(path, []byte(changelog), 0o600))
	cmd := exec.Command("bash", "-c", string(script), "check-breaks.sh", path)
	cmd.Stdin = strings.NewReader(breaks)
	printed, err := cmd.CombinedOutput()
	return string(printed), err
}

func TestABreakPassesOnlyIfTheChangelogListsIt(t *testing.T) {
	const listed = "- ./c10d.Connect: removed\n- ./c10d.(*Group).Sum: changed from func(int) to func([]int)\n"
	for _, breaks := range []string{"", listed} {
		output, err := checkBreaks(t, breaks)
		assert.NoError(t, err, output)
	}
	for _, unlisted := range []string{
		"./c10d.Other: removed", "./c10d.Preamble: removed", "./c10d.Prose: removed", "./c10d.Old: removed",
		"./c10d.Connect: remove", "./c10d.Connect: removed twice", "./c10d.*: removed",
	} {
		output, err := checkBreaks(t, listed+"- "+unlisted)
		assert.Error(t, err, unlisted)
		assert.Contains(t, output, "does not list them:\n- "+unlisted+"\nCONTRIBUTING.md")
	}
}

func TestTheChangelogBeginsWithTheBaseOfApidiff(t *testing.T) {
	first := func(file, pattern string) string {
		text, err := os.ReadFile(filepath.Join("../..", file))
		require.NoError(t, err)
		match := regexp.MustCompile(pattern).FindSubmatch(text)
		require.NotNil(t, match, "%s has no %s", file, pattern)
		return string(match[1])
	}
	assert.Equal(t, "Upgrading from "+first("Makefile", `(?m)^BASE \?= (.+)$`), first("CHANGELOG.md", `(?m)^## (.+)$`))
}
