// Package compat tests that the files which a release wrote still open. Each folder of testdata is
// named after the commit that wrote it, or after a format's version, and never changes.
//
// It also holds check-breaks.sh, by which make apidiff lets the breaks pass that the changelog lists.
package compat
