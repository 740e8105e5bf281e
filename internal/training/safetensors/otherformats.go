package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
)

// sniffBytes are enough to tell a file's format.
const sniffBytes = 32

// otherFormats are what people find where they expect a safetensors file or an index.
var otherFormats = []struct {
	starts []string
	is     string
}{
	{[]string{"version https://git-lfs"}, `a Git LFS pointer: fetch the file itself with "git lfs pull"`},
	{[]string{"PK\x03\x04"}, "a zip archive, such as torch.save makes of a Python pickle: " + convertPickle},
	{[]string{"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}, "a Python pickle: " + convertPickle},
	{[]string{"GGUF"}, "a GGUF file"},
	{[]string{"\x89HDF"}, "an HDF5 file"},
	{[]string{"\x1f\x8b\x08"}, "compressed with gzip"},
	{[]string{"<!doctype", "<!DOCTYPE", "<html"}, "a web page, as a download of the wrong address leaves"},
	{[]string{"../", "/annex/objects/"}, "the text of a symbolic link, and not the file that it led to"},
}

const convertPickle = "save it with safetensors, save_pretrained or HuggingFaceStorageWriter"

// otherFormat says what a file is that begins with start, or returns "".
func otherFormat(start []byte) string {
	for _, format := range otherFormats {
		for _, prefix := range format.starts {
			if bytes.HasPrefix(start, []byte(prefix)) && !hasHeaderLength(start) {
				return fmt.Sprintf("it begins with %q, so it is %s", prefix, format.is)
			}
		}
	}
	return ""
}

func hasHeaderLength(start []byte) bool {
	return len(start) > lengthBytes && binary.LittleEndian.Uint64(start) <= maxHeaderBytes
}

var (
	pickleName = regexp.MustCompile(`(?i)(\.(distcp|pth?|ckpt|pkl|pickle)|model.*\.bin)$`)
	// weightsName also takes what is left of a download or a copy, such as model.safetensors.part.
	weightsName = regexp.MustCompile(`(?i)\.(safetensors|distcp|pth?|ckpt|pkl|pickle|bin|gguf|h5|keras|msgpack|onnx|npz|nemo|pdparams)(\.|$)`)
)
