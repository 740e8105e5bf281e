package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestLearnsTheLine(t *testing.T) {
	got := proctest.Run(t, exec.Command(program))
	assert.Equal(t, proctest.Result{Stdout: "learnt 3x + 2 on virtual:0 and virtual:1: at 10 it is 32.0\n"}, got)
}

var program string

func TestMain(m *testing.M) { proctest.Main(m, map[string]*string{".": &program}) }
