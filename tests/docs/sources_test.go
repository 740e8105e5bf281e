package docs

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

var (
	messageCell   = regexp.MustCompile("(?m)^\\| (`[^|]*) \\|")
	stringLiteral = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"`)
	sourcePath    = regexp.MustCompile("`((?:c10d|csrc|internal|tests)/[\\w/.]+)`")
)

// literals returns all quoted text of the product's own source.
func literals(t *testing.T) string {
	find := exec.Command("find", "c10d", "cmd", "csrc", "internal", "tensor", "-type", "f", "!", "-name", "*_test.go", "!", "-path", "*/testing/*")
	find.Dir = root
	paths, err := find.Output()
	require.NoError(t, err)
	var all strings.Builder
	for path := range strings.FieldsSeq(string(paths)) {
		source, err := os.ReadFile(filepath.Join(root, path))
		require.NoError(t, err)
		all.WriteString(strings.Join(stringLiteral.FindAllString(string(source), -1), "\n"))
	}
	return all.String()
}

func TestTroubleshootingQuotesMessagesThatExist(t *testing.T) {
	text, err := os.ReadFile(root + "/docs/reference/failures.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(text), "## Troubleshooting")
	source, cells := literals(t), messageCell.FindAllStringSubmatch(section, -1)
	require.NotEmpty(t, cells)
	for _, cell := range cells {
		for _, message := range inlineCode.FindAllString(cell[1], -1) {
			for part := range strings.SplitSeq(strings.Trim(message, "`"), " ... ") {
				assert.True(t, strings.Contains(source, part), "no message has %q", part)
			}
		}
	}
}

func TestSourcesThatAreNamedExist(t *testing.T) {
	named := 0
	for _, p := range readPages(t) {
		for _, match := range sourcePath.FindAllStringSubmatch(p.prose, -1) {
			_, err := os.Stat(filepath.Join(root, match[1]))
			assert.NoError(t, err, p.path)
			named++
		}
	}
	assert.Positive(t, named)
}
