//go:build !linux

package main

func confinedTo(int) []string { return nil }
