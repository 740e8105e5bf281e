package flight

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// TimelineName is the usual file for [Attempt.WriteTimeline], which [Read] passes over.
const TimelineName = "timeline.json"

// maxFileBytes is a hundred times a record with both rings full.
const maxFileBytes = 64 << 20

// Attempt holds the records of one run of a job.
type Attempt struct {
	ID     string
	groups []*group // in the order of their forming
}

// group holds the records of one group, by rising rank. It has at least one.
type group struct {
	name       string
	worldRanks []int
	records    []*Record
}

// Read returns the attempts that dir has records of, the oldest first, and
// what is wrong with each file that it had to skip.
func Read(dir string) (attempts []*Attempt, skipped []error, err error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	var records []*Record
	for _, file := range files {
		name := file.Name()
		if file.IsDir() || name == TimelineName || strings.HasPrefix(name, ".") {
			continue
		}
		if r, err := readRecord(filepath.Join(dir, name)); err != nil {
			skipped = append(skipped, fmt.Errorf("%q: %w", name, err))
		} else {
			records = append(records, r)
		}
	}
	return assemble(records), skipped, nil
}

var errForeign = errors.New("it is not a flight record")

func readRecord(path string) (*Record, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxFileBytes:
		return nil, errForeign
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read

	var r Record
	switch err := json.NewDecoder(file).Decode(&r); {
	case (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) && strings.HasSuffix(path, extension):
		return nil, errors.New("it is cut off")
	case r.Format != formatName:
		return nil, errForeign
	case r.Version != formatVersion:
		return nil, fmt.Errorf("it has format version %d, and this program reads version %d", r.Version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("it is damaged: %w", err)
	case r.Rank < 0 || r.Rank >= len(r.WorldRanks):
		return nil, fmt.Errorf("it is damaged: there is no rank %d in a group of %d", r.Rank, len(r.WorldRanks))
	}
	return &r, nil
}

// assemble sorts records into groups and attempts. Of a rank's records of one group, it keeps the newest.
func assemble(records []*Record) (attempts []*Attempt) {
	slices.SortFunc(records, func(a, b *Record) int {
		return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.GroupID, b.GroupID),
			slices.Compare(a.WorldRanks, b.WorldRanks), cmp.Compare(a.Rank, b.Rank), cmp.Compare(b.Written, a.Written))
	})
	var attempt *Attempt
	var g *group
	var previous *Record
	for _, r := range records {
		if previous == nil || r.Attempt != previous.Attempt {
			attempt, g = &Attempt{ID: r.Attempt}, nil
			attempts = append(attempts, attempt)
		}
		if g == nil || r.GroupID != previous.GroupID || !slices.Equal(r.WorldRanks, g.worldRanks) {
			g = &group{name: r.Group, worldRanks: r.WorldRanks}
			attempt.groups = append(attempt.groups, g)
		}
		if len(g.records) == 0 || r.Rank != previous.Rank {
			g.records = append(g.records, r)
		}
		previous = r
	}
	return attempts
}

func (r *Record) worldRank() int { return r.WorldRanks[r.Rank] }
func (r *Record) inWorld() bool  { return r.GroupID == r.Attempt }

// A round is what the ranks did under one sequence number, by rising rank.
type round []part

type part struct {
	*Call
	record *Record
}

// since tells how many calls b precedes a by, across the wrap of the sequence.
func since(a, b uint32) int { return int(int32(a - b)) }

// rounds returns the group's collectives, the oldest first.
func (g *group) rounds() []round {
	var rounds []round
	place := map[uint32]int{}
	for _, r := range g.records {
		for i := range r.Collectives {
			c := &r.Collectives[i]
			if _, ok := place[c.Sequence]; !ok {
				place[c.Sequence] = len(rounds)
				rounds = append(rounds, nil)
			}
			rounds[place[c.Sequence]] = append(rounds[place[c.Sequence]], part{c, r})
		}
	}
	slices.SortFunc(rounds, func(a, b round) int { return since(a[0].Sequence, b[0].Sequence) })
	return rounds
}

func byStart(a, b part) int { return cmp.Compare(a.Start, b.Start) }

func (r round) first() part { return slices.MinFunc(r, byStart) }
func (r round) last() part  { return slices.MaxFunc(r, byStart) }
