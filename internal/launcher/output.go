package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/launcher/flagvalue"
	"github.com/goc10d/goc10d/internal/launcher/supervise"
)

// output says where the ranks' output goes.
type output struct {
	label          string // a template
	logDir         string
	redirects, tee streamChoice
	shown          []int // local ranks; all if empty
}

// streams is a set, numbered as torchrun's flags number it.
type streams int

const (
	stdout streams = 1 << iota
	stderr
)

// A streamChoice holds streams by local rank.
type streamChoice map[int]streams

const everyRank = -1

func (c *streamChoice) set(text string) error {
	*c = streamChoice{}
	items := flagvalue.List(text)
	for _, item := range items {
		rankText, setText, perRank := strings.Cut(strings.ReplaceAll(item, " ", ""), ":")
		rank, rankErr := strconv.Atoi(rankText)
		if !perRank && len(items) == 1 {
			rank, setText = everyRank, rankText
		}
		set, err := strconv.ParseUint(setText, 10, 2)
		if rankErr != nil || err != nil || perRank && rank < 0 {
			return errors.New("want 0, 1 for stdout, 2 for stderr or 3 for both, or those by local rank as in 0:1,1:3")
		}
		if set != 0 {
			(*c)[rank] = streams(set)
		}
	}
	return nil
}

func (c streamChoice) has(localRank int, stream streams) bool {
	return (c[everyRank]|c[localRank])&stream != 0
}

func (o *output) setShown(text string) error {
	o.shown = nil
	for _, item := range flagvalue.List(text) {
		rank, err := strconv.Atoi(item)
		if err != nil || rank < 0 {
			return errors.New("want local ranks, as in 0,1")
		}
		o.shown = append(o.shown, rank)
	}
	return nil
}

// verbatim sets the label, whose spaces count.
type verbatim struct{ *output }

func (v verbatim) Set(text string) error {
	v.label = cmp.Or(text, v.label)
	return nil
}
func (verbatim) String() string { return "" }
func (verbatim) Type() string   { return "value" }

func (s Spec) labelOf(rank, localRank int) string {
	host, _ := os.Hostname() // a machine without a name shows none
	return strings.NewReplacer("${rank}", strconv.Itoa(rank), "${local_rank}", strconv.Itoa(localRank),
		"${role_name}", s.Role, "${hostname}", host).Replace(s.label)
}

// makeLogDir replaces logDir with a new folder inside it, as torchrun does, if anything is to be logged.
func (o *output) makeLogDir(runID string) (err error) {
	isChosen := len(o.redirects)+len(o.tee) > 0
	if o.logDir == os.DevNull || o.logDir == "" && !isChosen {
		o.logDir = ""
		return nil
	}
	if !isChosen {
		o.tee = streamChoice{everyRank: stdout | stderr}
	}
	parent := cmp.Or(o.logDir, os.TempDir())
	if err = os.MkdirAll(parent, 0o777); err == nil {
		parent, err = os.MkdirTemp(parent, fmt.Sprintf("%.100s_*", url.QueryEscape(runID)))
	}
	if err != nil {
		return fmt.Errorf("make a folder for the logs: %w", err)
	}
	if o.logDir == "" {
		say("the logs are in %s", parent)
	}
	o.logDir = parent
	return nil
}

// stream says where one output of a rank goes, and makes the folder for its log.
func (o *output) stream(attempt, localRank int, which streams) (s supervise.Stream, err error) {
	tee, redirect := o.tee.has(localRank, which), o.redirects.has(localRank, which)
	s.Hidden = redirect && !tee || len(o.shown) > 0 && !slices.Contains(o.shown, localRank)
	if o.logDir == "" || !tee && !redirect {
		return s, nil
	}
	dir := filepath.Join(o.logDir, "attempt_"+strconv.Itoa(attempt), strconv.Itoa(localRank))
	s.Log = filepath.Join(dir, map[streams]string{stdout: "stdout.log", stderr: "stderr.log"}[which])
	return s, os.MkdirAll(dir, 0o777)
}

// say prints a line of the launcher's own.
func say(format string, args ...any) {
	_, _ = fmt.Fprintf(supervise.Stderr(), "c10d: %s\n", fmt.Sprintf(format, args...))
}
