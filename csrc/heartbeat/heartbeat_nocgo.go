//go:build !cgo || !unix

package heartbeat

import (
	"context"
	"net"
	"time"
)

// Send has only its goroutine without cgo, so a busy process may be late.
func Send(ctx context.Context, conn *net.TCPConn, first, beat []byte, interval time.Duration) error {
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })()
	for next := first; ; next = beat {
		if _, err := conn.Write(next); err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
	}
}
