package main

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// value makes a flag that trims stray spaces, parses the rest and stores it in dst.
func value[T comparable](dst *T, parse func(string) (T, error)) pflag.Value {
	return parsedValue[T]{dst, parse}
}

type parsedValue[T comparable] struct {
	dst   *T
	parse func(string) (T, error)
}

func (v parsedValue[T]) Set(text string) (err error) {
	*v.dst, err = v.parse(strings.TrimSpace(text))
	return err
}

func (v parsedValue[T]) String() string { return fmt.Sprint(*v.dst) }
func (v parsedValue[T]) Type() string   { return "value" }

// parseInt is always decimal: a node rank cut from a host name may be 010.
func parseInt(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("want a whole number")
	}
	return n, nil
}

func parseRanks(text string) (int, error) {
	if strings.EqualFold(text, "auto") || strings.EqualFold(text, "cpu") {
		return runtime.GOMAXPROCS(0), nil
	}
	n, err := parseInt(text)
	if err != nil {
		return 0, fmt.Errorf("%w, auto or cpu", err)
	}
	return n, nil
}

// parseNodes takes torchrun's MIN:MAX too, where the two are equal.
func parseNodes(text string) (int, error) {
	least, most, isRange := strings.Cut(text, ":")
	if isRange && least != most {
		return 0, errors.New("the number of nodes is fixed; a range needs torchrun")
	}
	return parseInt(least)
}

func parseHost(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err == nil {
		return "", errors.New("want a host alone; the port goes in --master-port")
	}
	return strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), nil
}

func parseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, errors.New("want a time above zero, such as 90, 90s or 5m")
	}
	return d, nil
}
