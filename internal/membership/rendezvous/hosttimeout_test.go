package rendezvous

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHostTimeout(t *testing.T) {
	resolve := func(given time.Duration, variable string) (time.Duration, error) {
		env := map[string]string{"C10D_HOST_TIMEOUT": variable}
		plan, err := Resolve(Request{
			InitMethod: "file:///store", Size: 1, HostTimeout: given, Getenv: func(name string) string { return env[name] },
		})
		return plan.HostTimeout, err
	}
	for want, variable := range map[time.Duration]string{20 * time.Second: "", 45 * time.Second: "45", 2 * time.Minute: " '2m'\r"} {
		got, err := resolve(0, variable)
		require.NoError(t, err)
		assert.Equal(t, want, got, "%q", variable)
	}
	got, err := resolve(time.Second, "soon")
	require.NoError(t, err)
	assert.Equal(t, time.Second, got, "the field beats the variable")

	for _, variable := range []string{"soon", "0", "-5", "999ms", "25h"} {
		_, err := resolve(0, variable)
		require.ErrorContains(t, err, `C10D_HOST_TIMEOUT="`+variable+`": want a time from 1s to 24h`)
	}
	_, err = resolve(20, "")
	require.ErrorContains(t, err, `Config.HostTimeout="20ns": want a time from 1s to 24h`)
}
