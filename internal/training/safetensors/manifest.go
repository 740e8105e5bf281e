package safetensors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
)

const (
	manifestName    = "goc10d.manifest.json"
	manifestVersion = 1
)

// A manifest says which files make up a sharded checkpoint. Its checksum covers
// those of the files' headers, which cover those of the elements.
type manifest struct {
	Version  int               `json:"version"`
	ID       string            `json:"id"`
	Metadata map[string]string `json:"metadata"`
	Files    []Member          `json:"files"`
	Checksum uint32            `json:"crc32c"`
}

// A Member is a file as its manifest lists it.
type Member struct {
	Name           string `json:"name"`
	FirstTensor    string `json:"first_tensor"` // for the message if the file is lost
	HeaderChecksum uint32 `json:"header_crc32c"`
}

var (
	saveID    = regexp.MustCompile(`^[A-Z2-7]{26,64}$`)
	shardName = regexp.MustCompile(`^shard-\d{5,}-model-\d{5}-of-\d{5}\.safetensors$`)
)

// checksum is that of the compact text with a checksum of zero, so that layout does not matter.
func (m manifest) checksum() uint32 {
	m.Checksum = 0
	text, _ := json.Marshal(m) // strings and numbers cannot fail
	return checksum(text)
}

func (m manifest) encode() []byte {
	m.Checksum = m.checksum()
	text, _ := json.MarshalIndent(m, "", "  ")
	return append(text, '\n')
}

func parseManifest(text []byte) (m manifest, _ error) {
	err := json.Unmarshal(text, &m)
	switch {
	case m.Version > manifestVersion:
		err = fmt.Errorf("it has version %d, and this goc10d reads up to %d", m.Version, manifestVersion)
	case err != nil:
	case m.Checksum != m.checksum():
		err = errors.New("it has changed since it was saved")
	case m.Version < 1 || !saveID.MatchString(m.ID) || slices.ContainsFunc(m.Files, func(f Member) bool { return !shardName.MatchString(f.Name) }):
		err = errors.New("its version, its id or the name of a file is malformed")
	}
	if err != nil {
		return manifest{}, damaged("%s: %v", manifestName, err)
	}
	return m, nil
}

// readManifest returns the zero manifest if the folder has none.
func readManifest(dir string) (manifest, error) {
	text, err := readJSON(filepath.Join(dir, manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return manifest{}, nil
	} else if err != nil {
		return manifest{}, err
	}
	return parseManifest(text)
}

func (m manifest) names() map[string]bool {
	names := map[string]bool{}
	for _, member := range m.Files {
		names[member.Name] = true
	}
	return names
}

func (c *Checkpoint) addManifest(dir string, m manifest) error {
	c.dir, c.ID, c.Metadata = dir, m.ID, m.Metadata
	draft := draftDir(dir, m.ID)
	// While the draft is there, the files of the save before may be too.
	_, err := lookUp(context.Background(), draft)
	isMoving := err == nil
	if !isMoving {
		names, err := list(dir, fileSuffix)
		if err != nil {
			return err
		}
		listed := m.names()
		if i := slices.IndexFunc(names, func(name string) bool { return !listed[name] }); i >= 0 {
			return damaged("%s is stale: it is no part of this save, and PyTorch would mix it in", names[i])
		}
	}
	for _, member := range m.Files {
		// Files move from the draft to the folder, so this order cannot miss one.
		var f *file
		err := fs.ErrNotExist
		if isMoving {
			f, err = c.openMember(draft, member.Name)
		}
		if errors.Is(err, fs.ErrNotExist) {
			f, err = c.openMember(dir, member.Name)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = damaged("%s is missing", member.Name)
		case err == nil:
			err = f.checkMember(m.ID, member)
		}
		if err != nil {
			return fmt.Errorf("%w; it holds a shard of %q", err, member.FirstTensor)
		}
		if err := c.addChunks(f, nil); err != nil {
			return err
		}
		f.Metadata = nil // all of it has been decoded
	}
	return nil
}

func (f *file) checkMember(id string, member Member) error {
	switch {
	case f.Metadata[saveKey] != id:
		return damaged("%s is stale: it is from another save", f.name)
	case f.checksum != member.HeaderChecksum:
		return damaged("the header of %s has changed since it was saved", f.name)
	case f.isSealed:
		return nil
	}
	// The shards of earlier releases have no seal, but the manifest vouches for their headers.
	if err := f.decodeChecksums(); err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	return nil
}
