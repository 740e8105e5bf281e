package rendezvous

import (
	"crypto/rand"
	"strings"
)

// TokenVariable names the environment variable that holds the token.
const TokenVariable = "C10D_TOKEN"

const launcherPrefix = "launcher-"

// CleanToken drops what files of variables leave around a value.
func CleanToken(value string) string { return strings.Trim(value, " \t\r\n\"'") }

// NewToken makes up a launcher's token, with at least 128 random bits.
func NewToken() string { return launcherPrefix + rand.Text() }

// isLauncherToken reports whether [NewToken] made the token. It then guards the
// launcher's store, and asks nothing of a program that uses another.
func isLauncherToken(token string) bool { return strings.HasPrefix(token, launcherPrefix) }
