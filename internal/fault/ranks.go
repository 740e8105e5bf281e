package fault

import (
	"fmt"
	"strconv"
	"strings"
)

// NoRank stands for a rank that is not known.
const NoRank = -1

// Blame notes the rank at fault beside err, whose message stays as it is.
func Blame(peer int, err error) error { return blamed{err, peer} }

type blamed struct {
	error
	peer int
}

func (b blamed) Unwrap() error { return b.error }

// Blamed undoes [Blame]. For any other error the rank is NoRank.
func Blamed(err error) (peer int, cause error) {
	if b, ok := err.(blamed); ok { //nolint:errorlint // a wrapped one may number the ranks of another group
		return b.peer, b.error
	}
	return NoRank, err
}

// Ranks lists ascending ranks for a message, as in "ranks 0-3, 5".
func Ranks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	const maxRuns = 12
	var runs []string
	for i := 0; i < len(ranks); i++ {
		if len(runs) == maxRuns {
			return fmt.Sprintf("ranks %s and %d more", strings.Join(runs, ", "), len(ranks)-i)
		}
		run := strconv.Itoa(ranks[i])
		if i+2 < len(ranks) && ranks[i+1] == ranks[i]+1 && ranks[i+2] == ranks[i]+2 {
			for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
				i++
			}
			run += "-" + strconv.Itoa(ranks[i])
		}
		runs = append(runs, run)
	}
	return "ranks " + strings.Join(runs, ", ")
}
