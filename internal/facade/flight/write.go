package flight

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const extension = ".c10d.json"

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.-]+`)

// plain returns a short likeness of text that any file system and shell take as it is.
func plain(text string) string {
	const maxBytes = 64
	text = unsafeInName.ReplaceAllString(text, "-")
	return text[:min(len(text), maxBytes)]
}

// Write puts the record into dir, in place of this rank's earlier one of the
// same group, and returns its path. A reader sees all of a file or none of it.
func (r *Record) Write(dir string) (string, error) {
	r.Format, r.Version = formatName, formatVersion
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	// Unlike os.CreateTemp, this leaves it to the umask who may read the record.
	draft, err := os.OpenFile(filepath.Join(dir, ".draft-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, fmt.Sprintf("%s_%s_rank%d%s", plain(r.GroupID), plain(r.Group), r.Rank, extension))
	if err = errors.Join(json.NewEncoder(draft).Encode(r), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return "", errors.Join(err, os.Remove(draft.Name()))
	}
	return path, nil
}

// Recorded reports whether dir holds any rank's record of a group.
func Recorded(dir, groupID string) bool {
	files, _ := os.ReadDir(dir) // what cannot be listed holds none
	prefix := plain(groupID) + "_"
	return slices.ContainsFunc(files, func(f os.DirEntry) bool { return strings.HasPrefix(f.Name(), prefix) })
}
