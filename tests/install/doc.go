// Package install tests that goc10d can be installed and used from outside its checkout. The tests
// that do so compile it afresh, and need the build tag install: run them with `make test-install`.
package install
