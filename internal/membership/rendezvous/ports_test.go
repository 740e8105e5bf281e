package rendezvous

import (
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func portsEnv(low, high string) environment {
	return func(name string) string { return map[string]string{lowPortVariable: low, highPortVariable: high}[name] }
}

func TestEveryPortOfTheRangeIsUsedAndNoOther(t *testing.T) {
	taken := map[int]bool{}
	listen := func(port int) (net.Listener, error) {
		if taken[port] {
			return nil, syscall.EADDRINUSE
		}
		taken[port] = true
		return nil, nil
	}
	env := portsEnv(" 7000\r\n", `"7002"`)
	for range 3 {
		_, err := listenOnFreePort(env, listen)
		require.NoError(t, err)
	}
	assert.Equal(t, map[int]bool{7000: true, 7001: true, 7002: true}, taken)
	_, err := listenOnFreePort(env, listen)
	require.ErrorContains(t, err, "every port from FI_TCP_PORT_LOW_RANGE=7000 to FI_TCP_PORT_HIGH_RANGE=7002 is in use: a host needs two for each")
}

func TestListenKeepsToTheRange(t *testing.T) {
	held, err := Listen(t.Context(), "127.0.0.1", 0, LocalClients)
	require.NoError(t, err)
	defer held.Close()
	port := strconv.Itoa(held.Addr().(*net.TCPAddr).Port)
	t.Setenv(lowPortVariable, port)
	t.Setenv(highPortVariable, port)
	_, err = Listen(t.Context(), "127.0.0.1", 0, LocalClients)
	require.ErrorContains(t, err, "every port from FI_TCP_PORT_LOW_RANGE="+port)
}

func TestABadRangeOfPortsIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"7000", "", "FI_TCP_PORT_HIGH_RANGE is not set"},
		{"", "7000", "FI_TCP_PORT_LOW_RANGE is not set"},
		{"7000", "6999", `FI_TCP_PORT_HIGH_RANGE="6999": want a whole number from 7000 to 65535`},
		{"7000", "70000", `FI_TCP_PORT_HIGH_RANGE="70000"`},
		{"7000-7100", "7100", `FI_TCP_PORT_LOW_RANGE="7000-7100"`},
	} {
		_, err := Resolve(Request{Size: 1, Getenv: portsEnv(c[0], c[1])})
		assert.ErrorContains(t, err, c[2])
	}
}

func TestSlurmsPortKeepsToTheRange(t *testing.T) {
	ports := map[int]bool{}
	for step := range 6 {
		variables := map[string]string{
			lowPortVariable: "7000", highPortVariable: "7002", "SLURM_JOB_ID": "4100", "SLURM_STEP_ID": strconv.Itoa(step),
		}
		port, err := slurmPort(func(name string) string { return variables[name] })
		require.NoError(t, err)
		ports[port] = true
	}
	assert.Equal(t, map[int]bool{7000: true, 7001: true, 7002: true}, ports)
}
