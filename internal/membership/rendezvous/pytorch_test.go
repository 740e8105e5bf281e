package rendezvous

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPyTorchVersionsAreReadAsPythonPrintsThem(t *testing.T) {
	for version, want := range map[string]PyTorch{
		"1.13": pytorch1, "1.13.0a0": pytorch1, "2.14": pytorch2, "2.14.1+cpu": pytorch2, "2.15": pytorch2,
		"1.12": 0, "1.130": 0, "2.1": 0, "3.14": 0, "2": 0, "true": 0,
	} {
		assert.Equal(t, want, parsePyTorch(version), version)
	}
}

func TestAPyTorchGroupRefusesWhatCannotWork(t *testing.T) {
	env := func(name string) string { return map[string]string{"C10D_PYTORCH": "1.13"}[name] }
	const file, tcp = "file:///shared/job", "tcp://127.0.0.1:29500"
	for want, r := range map[string]Request{
		`C10D_PYTORCH="1.13": the TCPStore`: {InitMethod: tcp},
		`Config.PyTorch="2.3": want`:        {InitMethod: file, PyTorch: "2.3"},
		`needs the backend gloo, not "shm"`: {InitMethod: file, Backend: "shm"},
		"MASTER_ADDR and MASTER_PORT":       {PyTorch: "2.14"},
	} {
		r.Size, r.Getenv = 2, env
		_, err := Resolve(r)
		assert.ErrorContains(t, err, want)
	}

	plan, err := Resolve(Request{InitMethod: file, Size: 2, Getenv: env})
	require.NoError(t, err)
	assert.Equal(t, "rank 0 of 2, backend gloo, timeout 30m0s, rendezvous with PyTorch 1 in the file /shared/job", plan.String())
}
