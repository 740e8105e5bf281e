package safetensors

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goc10d/goc10d/internal/fault"
)

// These are the keys that writers add to a file's metadata.
const (
	// addedKey lists the other keys that goc10d has added, so that readers get back only what the program saved.
	addedKey = "goc10d.added"
	// checksumsKey holds those of the elements, in hex.
	checksumsKey = "goc10d.crc32c"
	// blockKey holds the bytes for each checksum, unless that is blockBytes.
	blockKey = "goc10d.block"
	// saveKey holds the ID of a sharded save.
	saveKey = "goc10d.save"
	// Hugging Face's loaders refuse metadata that lacks formatKey.
	formatKey = "format"
	// PyTorch puts these in a shard file.
	shardingKey = "DCP_SHARDING_INFO"
	versionKey  = "DCP_VERSION"
)

// CheckMetadata refuses what would not be loaded as it was saved.
func CheckMetadata(metadata map[string]string) error {
	for key, value := range metadata {
		switch {
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return fmt.Errorf("%w: the metadata under %q is not UTF-8", fault.ErrInvalid, key)
		case key == addedKey || key == checksumsKey || key == blockKey || key == saveKey:
			return fmt.Errorf("%w: the metadata key %q is reserved", fault.ErrInvalid, key)
		}
	}
	return nil
}

// joinMetadata returns what a file holds, given the program's metadata and ours.
func joinMetadata(saved, added map[string]string) map[string]string {
	all := maps.Clone(added)
	if _, isSet := saved[formatKey]; !isSet {
		all[formatKey] = "pt"
	}
	all[addedKey] = strings.Join(slices.Sorted(maps.Keys(all)), " ")
	maps.Copy(all, saved)
	return all
}

// savedMetadata undoes joinMetadata.
func (h header) savedMetadata() map[string]string {
	saved := maps.Clone(h.Metadata)
	for key := range strings.FieldsSeq(h.Metadata[addedKey]) {
		delete(saved, key)
	}
	delete(saved, addedKey)
	if len(saved) == 0 {
		return nil
	}
	return saved
}
