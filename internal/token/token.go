// Package token holds what launchers and ranks must agree on about the job's token.
package token

import (
	"crypto/rand"
	"strings"
)

// Variable names the environment variable that holds the token.
const Variable = "C10D_TOKEN"

const launcherPrefix = "launcher-"

// Clean drops what files of variables leave around a value.
func Clean(value string) string { return strings.Trim(value, " \t\r\n\"'") }

// New makes up a launcher's token, with at least 128 random bits.
func New() string { return launcherPrefix + rand.Text() }

// IsLaunchers reports whether [New] made the token. It then guards the
// launcher's store, and asks nothing of a program that meets elsewhere.
func IsLaunchers(token string) bool { return strings.HasPrefix(token, launcherPrefix) }
