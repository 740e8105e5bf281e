package tcpstore

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// The wire format is that of PyTorch's TCPStore. A request is an opcode and its
// fields, with no frame around them. Replies come in order and cannot carry an
// error: a server refuses a request by closing the connection.
type opcode = byte

const (
	opValidate opcode = iota
	opSet
	opCompareSet
	opGet
	opAdd
	opCheck
	opWait
	opNumKeys
	opDelete
	opAppend
	opMultiGet
	opMultiSet
	opCancelWait
	opPing
	opQueuePush
	opQueuePop
	opQueueLen
	opListKeys
	opBarrier
)

const (
	magic uint32 = 0x3C85F7CE

	replyReady    byte = 0 // to opCheck, opWait and opBarrier
	replyNotReady byte = 1 // to opCheck
	replyCanceled byte = 1 // to opCancelWait
)

// PyTorch writes integers as they lie in memory.
var byteOrder = binary.NativeEndian

// message builds a request or a reply, field by field.
type message []byte

func (m message) u8(v byte) message    { return append(m, v) }
func (m message) u32(v uint32) message { return byteOrder.AppendUint32(m, v) }
func (m message) i64(v int64) message  { return byteOrder.AppendUint64(m, uint64(v)) }
func (m message) count(n int) message  { return m.i64(int64(n)) }

func (m message) value(v []byte) message { return append(m.count(len(v)), v...) }
func (m message) key(k string) message   { return append(m.count(len(k)), k...) }

func (m message) keys(keys []string) message {
	m = m.count(len(keys))
	for _, key := range keys {
		m = m.key(key)
	}
	return m
}

// decoder reads fields from a peer that it does not trust. After the first
// failure, which err keeps, every field reads as zero.
type decoder struct {
	r       io.Reader
	reserve func(bytes int) error // if not nil, may refuse an allocation
	err     error
	word    [8]byte
}

func (d *decoder) fill(b []byte) []byte {
	if d.err == nil {
		_, d.err = io.ReadFull(d.r, b)
	}
	if d.err != nil {
		clear(b)
	}
	return b
}

func (d *decoder) fixed(n int) []byte { return d.fill(make([]byte, n)) }

func (d *decoder) u8() byte    { return d.fill(d.word[:1])[0] }
func (d *decoder) u32() uint32 { return byteOrder.Uint32(d.fill(d.word[:4])) }
func (d *decoder) i64() int64  { return int64(byteOrder.Uint64(d.fill(d.word[:]))) }

func (d *decoder) count(limit int) int {
	n := uint64(d.i64())
	if n > uint64(limit) {
		d.err = fmt.Errorf("the peer sent a length of %d, at most %d", n, limit)
		return 0
	}
	return int(n)
}

func (d *decoder) bytes(limit int) []byte {
	n := d.count(limit)
	if d.err == nil && d.reserve != nil {
		d.err = d.reserve(kv.EntryOverhead + n)
	}
	if d.err != nil {
		return nil
	}
	return d.fixed(n)
}

func (d *decoder) value() []byte { return d.bytes(kv.MaxValueBytes) }
func (d *decoder) key() string   { return string(d.bytes(len(kv.UserPrefix) + kv.MaxKeyBytes)) }

func (d *decoder) keys() []string {
	var keys []string
	for n := d.count(kv.MaxKeysPerCall); n > 0 && d.err == nil; n-- {
		keys = append(keys, d.key())
	}
	return keys
}

// request is any request that a server understands.
type request struct {
	op     opcode
	keys   []string
	values [][]byte
	number int64
}

func (d *decoder) request() (request, error) {
	r := request{op: d.u8()}
	switch r.op {
	case opNumKeys, opListKeys, opCancelWait:
	case opValidate, opPing:
		r.number = int64(d.u32())
	case opGet, opDelete, opQueuePop, opQueueLen:
		r.keys = []string{d.key()}
	case opAdd, opBarrier:
		r.keys, r.number = []string{d.key()}, d.i64()
	case opSet, opAppend, opQueuePush:
		r.keys, r.values = []string{d.key()}, [][]byte{d.value()}
	case opCompareSet:
		r.keys, r.values = []string{d.key()}, [][]byte{d.value(), d.value()}
	case opCheck, opWait, opMultiGet:
		r.keys = d.keys()
	case opMultiSet:
		for n := d.count(kv.MaxKeysPerCall); n > 0 && d.err == nil; n-- {
			r.keys, r.values = append(r.keys, d.key()), append(r.values, d.value())
		}
	default:
		return r, fmt.Errorf("unknown request %d", r.op)
	}
	return r, d.err
}
