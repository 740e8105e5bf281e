package safetensors

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/generation"
)

// Tests replace these to stand for a mounted bucket.
var (
	probeWriteAt = (*os.File).WriteAt
	probeRename  = os.Rename
)

// probe tries on two bytes what a save does last, so that a file system
// that cannot do it is refused before the tensors are written, and by name.
func probe(dir string) error {
	var files [2]*os.File
	for i := range files {
		f, err := createLocked(dir, generation.Tag{})
		if err != nil {
			return err
		}
		defer (&FileDraft{file: f}).Discard()
		files[i] = f
	}
	if _, err := files[0].WriteString("{}"); err != nil {
		return err
	}
	if _, err := probeWriteAt(files[0], []byte("{"), 0); err != nil {
		return lacks("write to the start of a file again", err)
	}
	// NFS keeps an open file that is renamed over under another name, and SMB refuses.
	_ = files[1].Close()
	if err := probeRename(files[0].Name(), files[1].Name()); err != nil {
		return lacks("rename a file over another", err)
	}
	return nil
}

func lacks(ability string, err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fault.Newf(fault.ErrUnavailable, "the file system cannot %s (%w), as with a mounted bucket, and a safe save needs that: "+
		"save to a disk or a network file system, and copy the checkpoint from there", ability, err)
}
