package integration_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const modulePath = "github.com/goc10d/goc10d"

// listedPackage holds the fields of `go list -json` that the build rules need.
type listedPackage struct {
	Dir, ImportPath                        string
	CgoFiles, CFiles, CXXFiles, EmbedFiles []string
	Imports, Deps                          []string
}

func moduleRoot(t *testing.T) string {
	t.Helper()
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	return root
}

// goCommand runs the go command in dir, with cgo and without the network, and returns its output.
func goCommand(t *testing.T, dir string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=1", "GOPROXY=off", "GOWORK=off")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "go %s: %s", strings.Join(args, " "), &stderr)
	return out
}

// listPackages returns the module's packages, keyed by their folder relative to its root.
func listPackages(t *testing.T) map[string]listedPackage {
	t.Helper()
	const fields = "Dir,ImportPath,CgoFiles,CFiles,CXXFiles,EmbedFiles,Imports,Deps"
	out := goCommand(t, moduleRoot(t), "list", "-e", "-json="+fields, "./...")
	packages := map[string]listedPackage{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listedPackage
		require.NoError(t, decoder.Decode(&p))
		packages[strings.TrimPrefix(p.ImportPath, modulePath+"/")] = p
	}
	return packages
}

var includeLine = regexp.MustCompile(`(?m)^\s*(?://)?\s*#\s*include\s*["<]([^">]+)[">]`)

// includedHeaders returns the module's headers that p compiles, each with a file that includes it.
func includedHeaders(t *testing.T, p listedPackage) map[string]string {
	t.Helper()
	root := moduleRoot(t)
	csrc := filepath.Join(root, "csrc")
	includers := map[string]string{}
	var visit func(file string)
	visit = func(file string) {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range includeLine.FindAllSubmatch(text, -1) {
			for _, dir := range []string{filepath.Dir(file), csrc, filepath.Join(csrc, "capi"), root} {
				header := filepath.Join(dir, string(match[1]))
				if _, err := os.Stat(header); err == nil && includers[header] == "" {
					includers[header] = file
					visit(header)
				}
			}
		}
	}
	for _, name := range slices.Concat(p.CgoFiles, p.CFiles, p.CXXFiles) {
		visit(filepath.Join(p.Dir, name))
	}
	return includers
}

// Go's build cache notices an edit to another package's header only if that package embeds the
// header and is imported directly. Otherwise stale objects are linked, without a word.
func TestHeaderEditsRebuildTheirUsers(t *testing.T) {
	packages := listPackages(t)
	checked := 0
	for name, p := range packages {
		for header, includer := range includedHeaders(t, p) {
			owner := strings.TrimPrefix(filepath.Dir(header), moduleRoot(t)+"/")
			if filepath.Dir(header) == p.Dir {
				continue
			}
			checked++
			assert.True(t, slices.Contains(p.Imports, path.Join(modulePath, owner)),
				"%s must import %s, because %s includes %s", name, owner, includer, header)
			assert.Contains(t, packages[owner].EmbedFiles, filepath.Base(header),
				"%s must embed the headers that %s includes", owner, name)
		}
	}
	assert.Positive(t, checked, "found no include that crosses packages")
}

func TestOnlyBindingsAndCsrcUseCgo(t *testing.T) {
	packages := listPackages(t)
	require.NotEmpty(t, packages["bindings"].CgoFiles)
	for name, p := range packages {
		if top, _, _ := strings.Cut(name, "/"); top != "bindings" && top != "csrc" {
			assert.Empty(t, p.CgoFiles, `%s imports "C"`, name)
		}
	}
}

func TestCorePackagesLinkNoGorgonia(t *testing.T) {
	packages := listPackages(t)
	for _, name := range []string{"c10d", "c10d/launch", "tensor"} {
		require.NotEmpty(t, packages[name].Deps, name)
		for _, dep := range packages[name].Deps {
			assert.NotContains(t, dep, "gorgonia.org/", "a dependency of %s", name)
		}
	}
}

func TestAnotherModuleBuildsWithGoBuildAlone(t *testing.T) {
	root, dir := moduleRoot(t), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/consumer")))
	// Our requirements and checksums stand in for those that `go get` would fetch.
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	goCommand(t, dir, "mod", "edit", "-module=example.test/consumer",
		"-require="+modulePath+"@v0.0.0", "-replace="+modulePath+"="+root)
	goCommand(t, dir, "build")

	out, err := exec.CommandContext(t.Context(), filepath.Join(dir, "consumer")).CombinedOutput()
	require.NoError(t, err, "%s", out)
	for rank := range 3 {
		assert.Contains(t, string(out), fmt.Sprintf("rank %d has [3 30]\n", rank))
	}
}
