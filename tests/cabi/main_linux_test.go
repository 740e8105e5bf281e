package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBreaksAreFoundAndAdditionsPass(t *testing.T) {
	const old, run = "testdata/old.h", "GOC10D_API void goc10d_run(goc10d_group* group, int32_t peer);"
	text, err := os.ReadFile(old)
	require.NoError(t, err)
	for name, edit := range map[string]struct{ from, to, broken string }{
		"new function":      {run, run + "\nGOC10D_API void goc10d_walk(void);", ""},
		"new constant":      {"GOC10D_MIN", "GOC10D_MIN, GOC10D_MAX", ""},
		"new last field":    {"root;", "root; int64_t more;", ""},
		"new version":       {"VERSION 1", "VERSION 2", ""},
		"renamed parameter": {"peer", "rank", ""},

		"removed function":   {run, "", "goc10d_run is"},
		"changed parameter":  {"int32_t peer", "int64_t peer", "goc10d_run is"},
		"changed callback":   {"uintptr_t user", "void", "goc10d_growing.poll is"},
		"renumbered":         {"GOC10D_MIN", "GOC10D_MAX, GOC10D_MIN", "GOC10D_MIN is 1"},
		"changed macro":      {"DIMS 32", "DIMS 16", "GOC10D_MAX_DIMS 32"},
		"fixed struct grown": {"count;", "count; int64_t more;", "goc10d_fixed has 8 bytes"},
		"moved field":        {"int32_t root;", "int32_t more; int32_t root;", "goc10d_growing.root is int32_t at byte 16"},
		"renamed field":      {"root;", "source;", "goc10d_growing.root is"},
		"grown and retyped":  {"int32_t root;", "float root; int64_t more;", "goc10d_growing.root is int32_t"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Contains(t, string(text), edit.from)
			edited := filepath.Join(t.TempDir(), "new.h")
			require.NoError(t, os.WriteFile(edited, []byte(strings.Replace(string(text), edit.from, edit.to, 1)), 0o600))
			broken, err := brokenFacts(old, edited)
			require.NoError(t, err)
			if edit.broken == "" {
				assert.Empty(t, broken)
			} else if assert.Len(t, broken, 1) {
				assert.Contains(t, broken[0], edit.broken)
			}
		})
	}
}
