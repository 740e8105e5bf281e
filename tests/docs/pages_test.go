package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

type page struct {
	path  string
	prose string // all but the fenced blocks
	code  []block
}

// A block is the Go code between two fences.
type block struct {
	line int
	text string
}

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

func parsePage(path, text string) page {
	p := page{path: path, prose: fenced.ReplaceAllString(text, "")}
	for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
		if language := text[at[2]:at[3]]; language == "go" {
			p.code = append(p.code, block{line: 1 + strings.Count(text[:at[4]], "\n"), text: text[at[4]:at[5]]})
		}
	}
	return p
}

// readPages lists every folder on the way, so go test's cache also notices a change to the code.
func readPages(t *testing.T) []page {
	var pages []page
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "build", "vendor"}, entry.Name()):
			return fs.SkipDir
		case filepath.Ext(path) != ".md":
			return nil
		}
		text, err := os.ReadFile(path)
		pages = append(pages, parsePage(path, string(text)))
		return err
	}))
	require.NotEmpty(t, pages)
	return pages
}
