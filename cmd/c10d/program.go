package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/goc10d/goc10d/internal/launcher"
)

// setProgram fills in what each rank runs, which is Python if args start with a script or a module.
func setProgram(spec *launcher.Spec, flags *launcher.Flags, args []string) (err error) {
	python := []string{cmp.Or(strings.TrimSpace(os.Getenv("PYTHON_EXEC")), "python3"), "-u"}
	switch {
	case flags.Module && flags.NoPython:
		return errors.New("--module needs Python: leave out --no-python")
	case flags.Module:
		python = append(python, "-m")
	case flags.RunPath || !flags.NoPython && strings.HasSuffix(args[0], ".py") && !runsByItself(args[0]):
		if _, err := os.Stat(args[0]); err != nil {
			return programError{fmt.Errorf("cannot run the Python script %q: %w", args[0], errors.Unwrap(err)), notFound}
		}
	default:
		python = nil
	}
	if python != nil && spec.IsElastic() {
		return errors.New("--min-ranks and a range of --nnodes need a Go program that calls elastic.Run; for Python, use torchrun")
	}
	spec.Python = python != nil
	spec.Args = append(python, args...) //nolint:gocritic // python is not used again
	spec.Path, err = findProgram(spec.Args[0])
	return err
}

// runsByItself reports whether a script is executable and names its own interpreter.
func runsByItself(name string) bool {
	path, err := exec.LookPath(name)
	if err != nil {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 2)) // a failure leaves it short
	return string(start) == "#!"
}

// These are the exit codes that a shell gives for a program it cannot run.
const cannotExecute, notFound = 126, 127

// A programError carries one of those codes.
type programError struct {
	error
	code int
}

func (e programError) ExitCode() int { return e.code }

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	code := cannotExecute
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = notFound
	}
	err = fmt.Errorf("cannot run %q: %w", name, errors.Unwrap(err))
	if _, statErr := os.Stat(name); statErr == nil && !strings.Contains(name, "/") {
		err = fmt.Errorf("%w; for the one in this directory, write ./%s", err, name)
	}
	return "", programError{err, code}
}
