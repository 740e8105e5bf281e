package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers is the table of ARCHITECTURE.md, from the bottom up. A name that ends in a slash
// stands for all packages in and below that folder.
var layers = []struct {
	name     string
	packages []string
}{
	{"core", []string{"csrc/", "third_party", "internal/platform/", "internal/timeouts"}},
	{"bindings", []string{"bindings", "internal/fault"}},
	{"memory", []string{"tensor", "internal/memory/"}},
	{"membership", []string{"c10d/store", "internal/membership/"}},
	{"facade", []string{"c10d", "internal/facade/"}},
	{"training", []string{"c10d/ddp", "c10d/fsdp", "c10d/localsgd", "c10d/mesh", "c10d/optim", "c10d/pipeline", "c10d/checkpoint", "internal/training/"}},
	{"jobs", []string{"c10d/elastic", "c10d/launch", "internal/launcher/"}},
	{"adapters", []string{"c10d/ddp/gorgoniaddp", "tensor/dense"}},
	{"programs", []string{"cmd/", "examples/", "internal/programs/"}},
	{"test tools", []string{"c10d/c10dtest", "c10d/elastic/elastictest", "internal/testing/", "tests/"}},
}

func layerOf(t *testing.T, folder string) int {
	for i, layer := range layers {
		if slices.ContainsFunc(layer.packages, func(name string) bool {
			return name == folder || strings.HasSuffix(name, "/") && strings.HasPrefix(folder+"/", name)
		}) {
			return i
		}
	}
	require.FailNow(t, "a package belongs to no layer", folder)
	return 0
}

func TestImportsRunDownward(t *testing.T) {
	for folder, p := range listPackages(t, "gloo") {
		own := layerOf(t, folder)
		for _, path := range p.Imports {
			if imported, ours := strings.CutPrefix(path, modulePath+"/"); ours {
				other := layerOf(t, imported)
				assert.LessOrEqual(t, other, own, "%s (%s) imports %s (%s)", folder, layers[own].name, imported, layers[other].name)
			}
		}
	}
}

func TestOnlyTestToolsLinkTesting(t *testing.T) {
	for folder, p := range listPackages(t, "") {
		if layers[layerOf(t, folder)].name != "test tools" {
			assert.False(t, slices.Contains(p.Deps, "testing"), "%s links package testing", folder)
		}
	}
}
