package rendezvous

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/c10d/store"
)

var (
	// ErrDisagree reports ranks that differ on what their group is, or two
	// processes that claim one rank.
	ErrDisagree = errors.New("ranks disagree")
	// ErrStoreLost reports that the store's server has gone.
	ErrStoreLost = store.ErrLost
)

// LostError names a rank that went away while its group was being formed. As
// the cause of a meeting's context, it ends the meeting for all members.
type LostError struct{ Rank int }

func (e *LostError) Error() string {
	return fmt.Sprintf("rank %d died or left while the group was being formed", e.Rank)
}

// MissingError lists the ranks that had not arrived when the wait ended. It
// comes beside the error of the context that ended, in one chain.
type MissingError struct {
	Ranks []int // ascending
	Met   bool  // they came to the meeting, and fell behind after it
}

func (e *MissingError) Error() string {
	who := "ranks " + formatRanks(e.Ranks)
	if len(e.Ranks) == 1 {
		who = "rank " + strconv.Itoa(e.Ranks[0])
	}
	if e.Met {
		return who + " arrived but did not finish connecting"
	}
	return who + " never arrived"
}

// formatRanks writes runs as ranges, as in "1, 4-7", and only the first few.
func formatRanks(ranks []int) string {
	const maxRuns = 32
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		length := 1
		for length < len(ranks) && ranks[length] == ranks[0]+length {
			length++
		}
		run := strconv.Itoa(ranks[0])
		if length > 1 {
			run += "-" + strconv.Itoa(ranks[length-1])
		}
		runs, ranks = append(runs, run), ranks[length:]
	}
	if len(ranks) > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(runs, ", "), len(ranks))
	}
	return strings.Join(runs, ", ")
}
