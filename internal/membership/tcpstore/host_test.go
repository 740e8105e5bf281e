package tcpstore

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

func TestAPeerThatReadsNothingHasNotVanished(t *testing.T) {
	address := listenWith(t, func(_ int, conn net.Conn) {
		_, _ = conn.Write(message{}.u32(ping))
		<-t.Context().Done()
	})
	client, err := Dial(t.Context(), address, Options{HostTimeout: time.Second})
	require.NoError(t, err)
	defer client.Close()
	// The value is more than the sockets' buffers hold.
	err = client.Set(asynctest.Within(t, 3*time.Second), "k", make([]byte, kv.MaxValueBytes))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAHostTimeoutBelowASecondCountsAsOne(t *testing.T) {
	address := listenWith(t, func(_ int, conn net.Conn) { _, _ = conn.Write(message{}.u32(ping)); <-t.Context().Done() })
	client, err := Dial(asynctest.Within(t, 3*time.Second), address, Options{HostTimeout: time.Nanosecond})
	require.NoError(t, err)
	require.NoError(t, client.Close())
}
