package safetensors

import (
	"bytes"
	"errors"
)

// Tools that change a file's tensors often copy its metadata, and with it checksums that no longer apply.
// So the header's own checksum stands where no tool copies it: in the white space before the last brace,
// with a tab for each set bit and a space for each other. A header with this seal is as goc10d wrote it, and
// vouches for the checksums of the elements. One without it has been written by somebody else.
const sealBytes = 32 + len("}")

func sealOf(body []byte) []byte {
	seal, sum := make([]byte, 0, sealBytes), checksum(body)
	for bit := 31; bit >= 0; bit-- {
		seal = append(seal, " \t"[sum>>bit&1])
	}
	return append(seal, '}')
}

// seal takes a JSON object. It also pads it, which aligns the elements for readers that map the file.
func seal(object []byte) []byte {
	body := object[:len(object)-1]
	for (len(body)+sealBytes)%8 != 0 {
		body = append(body, ' ')
	}
	return append(body, sealOf(body)...)
}

// checkSeal takes the text that h was parsed from.
func (h *header) checkSeal(text []byte) error {
	at := len(text) - sealBytes
	// Either key will do, as the other may be what has changed.
	hasKeys := h.Metadata[addedKey] != "" || h.Metadata[checksumsKey] != ""
	h.isSealed = hasKeys && at > 0 && string(bytes.TrimLeft(text[at:], " \t\r\n")) == "}"
	if h.isSealed && !bytes.Equal(text[at:], sealOf(text[:at])) {
		return errors.New("its header has changed since it was saved")
	}
	return nil
}
