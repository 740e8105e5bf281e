//go:build install

package install

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var cmakeBuild = flag.String("cmake.build", "../../build/cmake", "the folder in which CMake has built the library")

// startModule makes a module of testdata/consumer, as the README tells a user to.
func startModule(user shell) {
	writeFile(user.t, readFile(user.t, "testdata/consumer/main.go"), user.dir, "main.go")
	user.run("go", "mod", "init", "example.test/consumer")
	// The module's own path would not do: with no package there, go get would fetch no dependency.
	user.run("go", "get", modulePath+"/c10d/launch")
}

// expectAllReduce builds the module without downloading anything, runs it, and returns its output.
func expectAllReduce(user shell, buildFlags ...string) string {
	user.t.Helper()
	user.with("GOPROXY=off").run("go", append([]string{"build"}, buildFlags...)...)
	output := user.run("./consumer")
	for rank := range 3 {
		assert.Contains(user.t, output, fmt.Sprintf("rank %d has [3 30]\n", rank))
	}
	return output
}

func (r release) expectAllReduceFromReadOnlyCache(user shell) {
	startModule(user)
	sources, err := os.Stat(filepath.Join(r.moduleCache, modulePath+"@"+version, "csrc", "core"))
	require.NoError(user.t, err)
	require.Zero(user.t, sources.Mode()&0o222, "the module cache is writable")
	expectAllReduce(user)
	user.run("go", "mod", "verify") // root could have written there all the same
}

func TestInstall(t *testing.T) {
	r := publish(t)

	t.Run("go get from a zip", func(t *testing.T) { r.expectAllReduceFromReadOnlyCache(r.newUser(t)) })
	t.Run("go get from git", func(t *testing.T) { r.expectAllReduceFromReadOnlyCache(r.throughGit(r.newUser(t))) })

	t.Run("go install", func(t *testing.T) {
		user := r.newUser(t)
		user.with("GOBIN="+user.dir).run("go", "install", modulePath+"/cmd/c10d@latest")
		var record map[string]any
		output := user.run("./c10d", "bench", "--json", "-n", "2", "--sizes", "1KiB")
		require.NoError(t, json.Unmarshal([]byte(output), &record), output)
		assert.Subset(t, record, map[string]any{"op": "all_reduce", "ranks": 2.0, "bytes": 1024.0, "wrong": 0.0})
	})

	// Outside the checkout no replace line applies, so these modules must need none.
	for _, m := range []struct{ name, folder, client string }{
		{"etcd", "/c10d/elastic/etcd", "go.etcd.io/etcd/client/v3"},
		{"prometheus", "/c10d/metrics", "github.com/prometheus/client_golang/prometheus"},
	} {
		t.Run("go get of the "+m.name+" module", func(t *testing.T) {
			user := r.throughGit(r.newUser(t))
			startModule(user)
			assert.NotContains(t, user.run("go", "list", "-deps", "."), m.name)
			user.run("go", "get", modulePath+m.folder)
			assert.Contains(t, user.with("GOPROXY=off").run("go", "list", "-deps", ".", modulePath+m.folder), m.client+"\n")
		})
	}

	// The adapter's go.mod names no version of the main module, so go get has to find one. The example is
	// the program, which shows too that it can be copied out of the repository.
	t.Run("go get of the GoMLX adapter", func(t *testing.T) {
		const adapter = modulePath + "/c10d/ddp/gomlxddp"
		user, newerGo := r.throughGit(r.newUser(t)), gomlxGo(t)
		user.run(newerGo, "mod", "init", "example.test/consumer")
		user.run(newerGo, "get", adapter)
		assert.Contains(t, user.with("GOPROXY=off").run(newerGo, "list", "-deps", adapter), modulePath+"/c10d\n")

		for _, name := range []string{"main.go", "model.go"} {
			writeFile(t, readFile(t, r.repository, "examples/gomlx", name), user.dir, name)
		}
		user.run(newerGo, "get", ".")
		// This fails on a missing or internal package. make test-gomlx compiles the same, which takes minutes.
		assert.Contains(t, user.with("GOPROXY=off").run(newerGo, "list", "-deps", "."), adapter+"\n")
	})

	t.Run("examples that are copied out", func(t *testing.T) {
		user := r.newUser(t)
		user.run("go", "mod", "init", "example.test/copies")
		programs, err := filepath.Glob(filepath.Join(r.repository, "examples/*/main.go"))
		require.NoError(t, err)
		require.NotEmpty(t, programs)
		for _, program := range programs {
			if folder := filepath.Dir(program); filepath.Base(folder) != "gomlx" { // a module, with a case of its own
				require.NoError(t, os.CopyFS(filepath.Join(user.dir, filepath.Base(folder)), os.DirFS(folder)))
			}
		}
		// -mod=mod fetches what the programs import, and not what their tests do.
		user.run("go", "build", "-mod=mod", "./...")
	})

	t.Run("go mod vendor", func(t *testing.T) {
		user := r.newUser(t)
		startModule(user)
		user.run("go", "mod", "tidy")
		user.run("go", "mod", "vendor")
		user = user.with("GOMODCACHE=" + t.TempDir())
		expectAllReduce(user)
		expectHeaderEditTakesEffect(user, filepath.Join(user.dir, "vendor", modulePath))
	})

	t.Run("cmake --install", func(t *testing.T) {
		prefix := t.TempDir()
		shellIn(t, ".").run("cmake", "--install", *cmakeBuild, "--prefix", prefix)
		// Only this library is to be found, and no C++ compiler.
		env := []string{"PKG_CONFIG_PATH=", "PKG_CONFIG_LIBDIR=" + prefix + "/lib/pkgconfig", "CXX=false"}

		t.Run("C", func(t *testing.T) {
			user := shellIn(t, t.TempDir()).with(env...)
			writeFile(t, readFile(t, "../cpp/all_reduce_in_c.c"), user.dir, "main.c")
			user.run("sh", "-c", "cc -std=c99 -Wall -Wpedantic -Werror -pthread main.c $(pkg-config --cflags --libs goc10d)")
			assert.Equal(t, "rank 0 has 6\nrank 1 has 6\nrank 2 has 6\n", user.run("./a.out"))
		})
		t.Run("Go", func(t *testing.T) {
			user := r.newUser(t).with(env...)
			startModule(user)
			expectAllReduce(user, "-tags=goc10d_prebuilt")
			assert.Contains(t, user.run("ldd", "consumer"), prefix)
		})
	})
}

// expectHeaderEditTakesEffect shows on one header that the rule which
// TestPackagesImportTheHeadersThatTheyInclude checks for all does make Go rebuild.
func expectHeaderEditTakesEffect(user shell, sources string) {
	const probe = `
#include <cstdio>
static const int kProbe = std::printf("rebuilt %s\n", __BASE_FILE__) + std::fflush(stdout);
`
	header := filepath.Join(sources, "csrc/threaded/threaded.h")
	writeFile(user.t, append(readFile(user.t, header), probe...), header)
	output := expectAllReduce(user)
	assert.Regexp(user.t, `rebuilt \S*threaded\.cc`, output, "in the header's own package")
	assert.Regexp(user.t, `rebuilt \S*backends\.cc`, output, "in csrc/capi")
}
