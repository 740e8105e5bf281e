// Package docs checks the Markdown pages of the repository: that their Go code
// compiles, that the names they cite exist, and that their links lead somewhere.
package docs
