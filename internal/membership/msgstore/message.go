package msgstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"

	"github.com/goc10d/goc10d/tensor"
)

// A receive must know its length, so a message starts with a part of fixed size: the call's tag,
// the length and as much as fits, which is nearly always everything. The rest follows on that tag.
const (
	headerBytes = 8
	firstBytes  = 1024
)

func send(m Messenger, peer, firstTag, callTag int, v any) error {
	encoded := bytes.NewBuffer(make([]byte, headerBytes, firstBytes))
	if err := gob.NewEncoder(encoded).Encode(v); err != nil {
		return err
	}
	encoded.Write(make([]byte, max(firstBytes-encoded.Len(), 0)))
	whole := encoded.Bytes()
	binary.LittleEndian.PutUint32(whole, uint32(callTag))
	binary.LittleEndian.PutUint32(whole[4:], uint32(len(whole)))

	err := m.Send(context.Background(), tensor.Of(whole[:firstBytes]), peer, firstTag)
	if err != nil || len(whole) == firstBytes {
		return err
	}
	return m.Send(context.Background(), tensor.Of(whole[firstBytes:]), peer, callTag)
}

func receive(m Messenger, peer, firstTag int, v any) (from, callTag int, err error) {
	whole := make([]byte, firstBytes)
	if from, err = m.Recv(context.Background(), tensor.Of(whole), peer, firstTag); err != nil {
		return 0, 0, err
	}
	callTag = int(binary.LittleEndian.Uint32(whole))
	if rest := int(binary.LittleEndian.Uint32(whole[4:])) - firstBytes; rest > 0 {
		whole = append(whole, make([]byte, rest)...)
		if _, err = m.Recv(context.Background(), tensor.Of(whole[firstBytes:]), from, callTag); err != nil {
			return 0, 0, err
		}
	}
	return from, callTag, gob.NewDecoder(bytes.NewReader(whole[headerBytes:])).Decode(v)
}
