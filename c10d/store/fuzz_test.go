package store

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzFileFormat(f *testing.F) {
	log := appendRecord(appendRecord(nil, "/a", []byte("1")), "/b", nil)
	f.Add(appendRecord(log, "-/a", nil), uint16(12))
	f.Add(log[:len(log)-1], uint16(3))
	f.Fuzz(func(t *testing.T, log []byte, cut uint16) {
		whole := newContents()
		err := whole.replay(log)
		require.Equal(t, err == nil, whole.size == int64(len(log)))

		// A reader that once saw only a part of the log ends up with the same.
		resumed := newContents()
		_ = resumed.replay(log[:min(int(cut), len(log))])
		require.Equal(t, err, resumed.replay(log[resumed.size:]))
		require.Equal(t, whole, resumed)
	})
}
