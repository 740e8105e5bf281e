package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestPrintsTheSum(t *testing.T) {
	got := proctest.Run(t, exec.Command(program))
	assert.Equal(t, proctest.Result{Stdout: "sum over 4 ranks: [4 6]\n"}, got)
}

var program string

func TestMain(m *testing.M) { proctest.Main(m, map[string]*string{".": &program}) }
