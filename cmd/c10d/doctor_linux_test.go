package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestDoctorListsTheBackendsAndHowToEnableThem(t *testing.T) {
	got := proctest.Run(t, withEnv(command("doctor"), "C10D_MPI_LIBRARY=/absent/libmpi.so", "C10D_FABRIC_LIBRARY=/absent/libfabric.so"))
	require.Zero(t, got.Code, got.Stderr)
	assert.Regexp(t, `(?m)^  shm +ok +built in$`, got.Stdout)
	assert.Regexp(t, `(?m)^  gloo +(ok +Gloo \d|no .*-tags gloo)`, got.Stdout)
	assert.Regexp(t, `(?m)^  mpi +no .*/absent/libmpi.so`, got.Stdout)
	assert.Regexp(t, `(?m)^  fabric +no +install libfabric1 .*/absent/libfabric.so`, got.Stdout)
}

func TestDoctorListsTheDevices(t *testing.T) {
	got := proctest.Run(t, command("doctor"))
	assert.Regexp(t, `(?m)^  (cuda +no .*CUDA driver|cuda:0 +ok +.*, [\d.]+ GiB$)`, got.Stdout)
	assert.Regexp(t, `(?m)^  virtual +ok +16 devices`, got.Stdout)
}

func TestDoctorSaysWhatInitMakesOfTheEnvironment(t *testing.T) {
	const second, address = "RANK=1 WORLD_SIZE=4 ", "MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 "
	for variables, want := range map[string]string{
		"":                                     "no .*RANK and WORLD_SIZE are not set",
		second:                                 "no .*MASTER_ADDR and MASTER_PORT are not set",
		second + address + "C10D_BACKEND=glue": `no .*C10D_BACKEND is "glue"`,
		second + address + "C10D_TIMEOUT=90":   "ok +rank 1 of 4, backend auto, timeout 1m30s, rendezvous at 127.0.0.1:29500, which rank 0 serves",

		second + address + "TORCHELASTIC_USE_AGENT_STORE=True": "ok .*which the launcher serves",
	} {
		got := proctest.Run(t, withEnv(command("doctor --local"), strings.Fields(variables)...))
		assert.Regexp(t, `(?m)^  Init +`+want, got.Stdout, variables)
	}
}

func TestDoctorPrintsOneReportForAJob(t *testing.T) {
	got := proctest.Run(t, command("run -n 3 --no-label", program, "doctor"))
	require.Zero(t, got.Code, got.Stderr)
	assert.Equal(t, 1, strings.Count(got.Stdout, "Backends\n"))
	assert.Regexp(t, `(?s)ranks \[0 1 2\].*the job has one host`, got.Stdout)
}

func TestDoctorFailsIfItCouldNotTestTheLinks(t *testing.T) {
	for variables, want := range map[string]string{
		"RANK=0 WORLD_SIZE=2": "MASTER_ADDR and MASTER_PORT are not set",
		"RANK=2 WORLD_SIZE=2": `RANK="2"`,
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=" + proctest.FreePort(t): "rank 1 ",
	} {
		got := proctest.Run(t, withEnv(command("doctor --timeout 200ms"), strings.Fields(variables)...))
		assert.Equal(t, 1, got.Code)
		assert.Contains(t, got.Stdout, "Backends\n")
		assert.Regexp(t, "the links were not tested: .*"+want, got.Stderr)
	}
}
