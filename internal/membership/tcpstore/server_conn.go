package tcpstore

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// serverConn answers the requests of one connection.
type serverConn struct {
	server *Server
	table  *kv.Table
	conn   net.Conn
	in     decoder
	// reserved is the current request's share of the server's requestBytes.
	reserved int64
	// endWait cancels the pending wait, if any, and returns once it is over.
	endWait func()
	lease   *lease
	writing sync.Mutex
}

func serveConn(s *Server, conn net.Conn) {
	c := &serverConn{server: s, table: s.table, conn: conn, endWait: func() {}}
	c.in = decoder{r: bufio.NewReader(c), reserve: c.reserve}
	defer func() {
		_ = conn.Close()
		c.endWait()
		c.endLease()
		c.release()
	}()
	if !c.handshake() {
		return
	}
	for {
		r, err := c.in.request()
		if err != nil || c.answer(r) != nil {
			return
		}
		c.release()
	}
}

// handshake reads the peer's greeting, and reports whether it is now a client.
func (c *serverConn) handshake() bool {
	s := c.server
	if c.conn.SetReadDeadline(time.Now().Add(s.limits.greeting)) != nil || c.in.u8() != opValidate || c.in.u32() != magic {
		return false
	}
	asked := c.tokenToAsk()
	if asked == "" {
		return s.admit(c.conn)
	}
	admission, ok := c.authenticate(asked)
	return ok && s.admit(c.conn) && c.send(admission) == nil
}

func (c *serverConn) reserve(bytes int) error {
	c.reserved += int64(bytes)
	if c.server.requestBytes.Add(int64(bytes)) > c.server.limits.requestBytes {
		return fmt.Errorf("%w: too many bytes in unanswered requests", kv.ErrLimit)
	}
	return nil
}

func (c *serverConn) release() {
	c.server.requestBytes.Add(-c.reserved)
	c.reserved = 0
}

func (c *serverConn) send(m message) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.conn.Write(m)
	return err
}

// sendValue does not copy, so that many readers of a large value cost no memory.
func (c *serverConn) sendValue(m message, value []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := (&net.Buffers{m.count(len(value)), value}).WriteTo(c.conn)
	return err
}

func (c *serverConn) answer(r request) error {
	var reply message
	if answered, err := c.answerLease(r); answered {
		return err
	}
	switch r.op {
	case opValidate:
		if uint32(r.number) != magic {
			return errors.New("wrong magic number")
		}
		return nil
	case opPing:
		return c.send(reply.u32(uint32(r.number)))
	case opSet, opMultiSet:
		return c.set(r.keys, r.values)
	case opGet, opMultiGet:
		return c.get(r.keys)
	case opCompareSet:
		return c.compareSet(r.keys[0], r.values[0], r.values[1])
	case opAppend:
		return c.extend(r.keys[0], r.values[0])
	case opAdd:
		var sum int64
		if _, err := c.table.Apply(r.keys[0], kv.Increment(r.keys[0], r.number, &sum)); err != nil {
			return err
		}
		return c.send(reply.i64(sum))
	case opDelete:
		if c.table.Remove(r.keys[0]) {
			return c.send(reply.count(1))
		}
		return c.send(reply.count(0))
	case opCheck:
		if c.table.HasAll(r.keys) {
			return c.send(reply.u8(replyReady))
		}
		return c.send(reply.u8(replyNotReady))
	case opWait:
		if !c.startWaitChange(r) {
			c.startWait(func(ctx context.Context) error { return c.table.AwaitAll(ctx, r.keys) })
		}
		return nil
	case opBarrier:
		return c.barrier(r.keys[0], r.number)
	case opCancelWait:
		c.endWait()
		return c.send(reply.u8(replyCanceled))
	case opNumKeys:
		return c.send(reply.count(len(c.table.Keys())))
	case opListKeys:
		return c.listKeys()
	case opQueuePush:
		return c.table.Push(r.keys[0], r.values[0])
	case opQueuePop:
		if head, length := c.table.Pop(r.keys[0]); length > 0 {
			return c.sendValue(reply.count(length), head)
		}
		return c.send(reply.count(0))
	case opQueueLen:
		return c.send(reply.count(c.table.QueueLen(r.keys[0])))
	}
	return errors.ErrUnsupported
}

func (c *serverConn) set(keys []string, values [][]byte) error {
	for i, key := range keys {
		if _, err := c.table.Apply(key, kv.Assign(values[i])); err != nil {
			return err
		}
	}
	return nil
}

func (c *serverConn) get(keys []string) error {
	for _, key := range keys {
		if err := c.sendValue(nil, c.table.Lookup(key)); err != nil {
			return err
		}
	}
	return nil
}

func (c *serverConn) listKeys() error {
	keys := c.table.Keys()
	err := c.send(message{}.count(len(keys)))
	for i := 0; i < len(keys) && err == nil; i++ {
		err = c.send(message{}.key(keys[i]))
	}
	return err
}

func (c *serverConn) compareSet(key string, expected, desired []byte) error {
	value, err := c.table.Apply(key, func(held []byte, present bool) ([]byte, bool, error) {
		if !present && len(expected) > 0 {
			return expected, false, nil // PyTorch echoes it
		}
		return kv.Swap(expected, desired)(held, present)
	})
	if err != nil {
		return err
	}
	return c.sendValue(nil, value)
}

func (c *serverConn) extend(key string, tail []byte) error {
	_, err := c.table.Apply(key, func(held []byte, _ bool) ([]byte, bool, error) {
		// Growing in place is safe: readers of held never look past its length.
		return append(held, tail...), true, kv.CheckValueSize(key, len(held)+len(tail))
	})
	return err
}

func (c *serverConn) barrier(key string, size int64) error {
	if _, err := c.table.Apply(key, kv.Increment(key, 1, new(int64))); err != nil {
		return err
	}
	c.startWait(func(ctx context.Context) error {
		_, err := c.table.Await(ctx, key, func(value []byte) bool {
			count, err := strconv.ParseInt(string(value), 10, 64)
			return err == nil && count >= size
		})
		return err
	})
	return nil
}

// startWait waits in the background, so that a cancellation or a hang-up is
// still read. A connection has one wait at a time.
func (c *serverConn) startWait(wait func(context.Context) error) {
	c.endWait()
	ctx, cancel := context.WithCancel(context.Background())
	var waiting sync.WaitGroup
	c.endWait = func() {
		cancel()
		waiting.Wait()
	}
	reserved := c.reserved // the keys live as long as the wait
	c.reserved = 0
	waiting.Go(func() {
		defer c.server.requestBytes.Add(-reserved)
		if wait(ctx) == nil {
			_ = c.send(message{replyReady}) // the reading side notices a broken connection
		}
	})
}
