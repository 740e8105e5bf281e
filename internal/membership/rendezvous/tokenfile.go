package rendezvous

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/goc10d/goc10d/internal/fault"
)

const (
	maxTokenFileBytes = 4096
	othersAccess      = fs.FileMode(0o077)
)

func tokenFile() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "goc10d", "token"), err
}

// ensureTokenFile reads the user's file, which it makes at first use.
func ensureTokenFile() (Token, error) {
	t, err := readTokenFile()
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeTokenFile(); err == nil {
			t, err = readTokenFile()
		}
	}
	if err != nil {
		return Token{}, fault.Newf(fault.ErrInvalid, "a store that other hosts can reach needs a token, and its file cannot be used (%w): "+
			"set %s to the same secret on all hosts, such as one from openssl rand -hex 16", err, TokenVariable)
	}
	return t, nil
}

// makeTokenFile leaves a file that exists as it is. A link is atomic on NFS too, and unlike a
// rename it never replaces, so all who race on a shared home read one and the same whole secret.
func makeTokenFile() error {
	path, err := tokenFile()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".token-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name()) //nolint:errcheck // it is private, and nobody reads it
	_, err = draft.WriteString(rand.Text() + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// readTokenFile never quotes the file in an error.
func readTokenFile() (Token, error) {
	path, err := tokenFile()
	if err != nil {
		return Token{}, err
	}
	switch info, err := os.Stat(path); {
	case err != nil:
		return Token{}, err
	case !info.Mode().IsRegular() || info.Size() > maxTokenFileBytes:
		return Token{}, fmt.Errorf("%s is no plain file of at most %d bytes", path, maxTokenFileBytes)
	case info.Mode()&othersAccess != 0 && !makePrivate(path):
		return Token{}, fmt.Errorf("other users have access to %s, and chmod 600 does not change that", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Token{}, err
	}
	secret := cleanSecret(string(data))
	if secret == "" || !utf8.ValidString(secret) || strings.ContainsFunc(secret, unicode.IsControl) {
		return Token{}, fmt.Errorf("%s must hold the secret alone, as one line of UTF-8; copy it again, or delete it to get a new one", path)
	}
	return Token{secret: secret, file: path}, nil
}

// makePrivate mends a copy that has lost its mode. It looks again, as some file systems ignore modes.
func makePrivate(path string) bool {
	if os.Chmod(path, 0o600) != nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode()&othersAccess == 0
}
