//go:build !goc10d_posix

package platform

import (
	"crypto/rand"
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAUserSocketAnswersOnlyItsUser(t *testing.T) {
	for owner, want := range map[int]string{os.Geteuid(): "hello", os.Geteuid() + 1: ""} {
		name := rand.Text()
		l, err := ListenUser(name)
		require.NoError(t, err)
		go func() {
			if conn, err := (userListener{l.(userListener).UnixListener, owner}).Accept(); err == nil {
				_, _ = io.WriteString(conn, "hello")
				_ = conn.Close()
			}
		}()
		conn, pid, err := DialUser(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, os.Getpid(), pid)
		_, err = peerPID(conn.(*net.UnixConn), os.Geteuid()+1)
		require.ErrorIs(t, err, os.ErrPermission, "a client does not trust another user's socket")
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, want, string(got))
		require.NoError(t, conn.Close())
		require.NoError(t, l.Close())
	}
}
