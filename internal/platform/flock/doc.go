// Package flock takes advisory locks on files, which end with the process that holds them.
package flock
