//go:build interop

package interop

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/store"
)

// converse has each side read what the other wrote. Its twin is in peer.py.
func converse(ctx context.Context, t *testing.T, s store.Store) {
	s = store.Prefixed(s, "talk")
	text := func(value []byte, err error) string {
		t.Helper()
		require.NoError(t, err)
		return string(value)
	}
	yes := func(answer bool, err error) bool {
		t.Helper()
		require.NoError(t, err)
		return answer
	}
	largest := make([]byte, 8<<20)
	for i := range largest {
		largest[i] = byte(i)
	}

	for key, value := range map[string][]byte{
		"go/text": []byte("from \x00\xff Go"), "go/empty": nil, "go/largest": largest, "go/deleted": nil,
	} {
		require.NoError(t, s.Set(ctx, key, value))
	}
	assert.Empty(t, text(s.Get(ctx, "go/empty")))
	assert.True(t, yes(s.Delete(ctx, "go/deleted")))
	assert.False(t, yes(s.Delete(ctx, "go/deleted")))
	assert.Empty(t, text(s.CompareAndSet(ctx, "owner", []byte("nobody"), []byte("go"))))
	assert.Equal(t, "go", text(s.CompareAndSet(ctx, "owner", nil, []byte("go"))))
	sum, err := s.Add(ctx, "count", -40)
	require.NoError(t, err)
	assert.EqualValues(t, -40, sum)

	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, s.Wait(brief, "python/ready"), context.DeadlineExceeded)
	require.NoError(t, s.Set(ctx, "go/ready", nil))

	assert.Equal(t, "from Python", text(s.Get(ctx, "python/ready")))
	assert.True(t, bytes.Equal(largest, []byte(text(s.Get(ctx, "python/largest")))))
	assert.Equal(t, "-38", text(s.Get(ctx, "count")))
	assert.Equal(t, "python", text(s.Get(ctx, "owner")))
	assert.True(t, yes(s.Check(ctx, "count", "owner")))
	assert.False(t, yes(s.Check(ctx, "count", "go/text")))
	require.NoError(t, s.Set(ctx, "go/done", nil))
}

func serve(t *testing.T) (port string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := store.Serve(l)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func dial(ctx context.Context, t *testing.T, port string) *store.Client {
	client, err := store.Dial(ctx, "127.0.0.1:"+port)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

func TestOurClientOnPyTorchsServer(t *testing.T) {
	for _, flavour := range []string{"libuv", "legacy"} {
		t.Run(flavour, func(t *testing.T) {
			p := startPeer(t, "server", flavour)
			port, err := p.stdout.ReadString('\n')
			require.NoError(t, err)
			_, err = store.Dial(p.ctx, "127.0.0.1:"+strings.TrimSpace(port), store.WithToken("secret"))
			require.ErrorContains(t, err, "cannot check a token")
			client := dial(p.ctx, t, strings.TrimSpace(port))
			require.NoError(t, client.Announce(p.ctx))
			converse(p.ctx, t, client)

			longest := strings.Repeat("k", 8<<10-1)
			require.NoError(t, client.Set(p.ctx, longest, []byte("word")))
			_, err = client.Add(p.ctx, longest, 1)
			require.ErrorContains(t, err, "no counter")
			require.NoError(t, client.Wait(p.ctx, longest), "the client outlives a refusal")
			assert.NoError(t, p.finish())
		})
	}
}

func TestPyTorchsClientOnOurServer(t *testing.T) {
	port := serve(t)
	p := startPeer(t, "client", port)
	converse(p.ctx, t, dial(p.ctx, t, port))
	assert.NoError(t, p.finish())
}

func TestOurServerAnswersEveryRequestAsPyTorchsDoes(t *testing.T) {
	assert.NoError(t, startPeer(t, "requests", serve(t)).finish())
}

func TestFileStoreIsSharedAndRemovedByTheLastToClose(t *testing.T) {
	for _, last := range []string{"go", "python"} {
		t.Run(last, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "store")
			p := startPeer(t, "file", path)
			file, err := store.OpenFile(p.ctx, path, 2)
			require.NoError(t, err)
			converse(p.ctx, t, file)
			if last == "go" {
				require.NoError(t, p.finish())
			} else {
				require.NoError(t, file.Close())
			}
			require.FileExists(t, path)
			require.NoError(t, file.Close())
			require.NoError(t, p.finish())
			left, err := os.ReadDir(dir)
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}
