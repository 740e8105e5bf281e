package main

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

func TestPrintsEachRanksSumsAndDevice(t *testing.T) {
	gpus, _ := tensor.Devices("cuda")
	want := ""
	for rank, sums := range []string{"[6 46]", "[86 126]", "[166 206]", "[246 286]"} {
		device := tensor.Virtual(rank)
		if len(gpus) > 0 {
			device = gpus[rank%len(gpus)].Device
		}
		want += fmt.Sprintf("rank %d has %s on %v\n", rank, sums, device)
	}
	got := proctest.Run(t, exec.Command(program))
	assert.Equal(t, proctest.Result{Stdout: want, Stderr: got.Stderr}, got)
}

var program string

func TestMain(m *testing.M) { proctest.Main(m, map[string]*string{".": &program}) }
