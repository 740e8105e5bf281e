package fault

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLongListsOfRanksAreCutShort(t *testing.T) {
	var odd []int
	for rank := 1; rank < 1000; rank += 2 {
		odd = append(odd, rank)
	}
	assert.Regexp(t, `^ranks 1, 3, .*, 23 and 488 more$`, Ranks(odd))
}

func TestBlameDoesNotReachThroughAnotherError(t *testing.T) {
	err := Blame(2, ErrPeerLost)
	peer, cause := Blamed(err)
	assert.Equal(t, 2, peer)
	assert.Equal(t, ErrPeerLost, cause)
	peer, _ = Blamed(fmt.Errorf("in another group: %w", err))
	assert.Equal(t, NoRank, peer)
}
