package membership

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/fault"
)

func TestARankThatAPeerTookForLostKeepsItsOwnError(t *testing.T) {
	own := fault.Newf(fault.ErrPeerLost, "rank 1 cannot be reached")
	seen := outcome{Kind: lost, Origin: 1, Peer: 0, Message: "rank 0 has gone"}
	assert.EqualError(t, (&Round{cfg: Config{Rank: 0}}).blame(t.Context(), seen, own), own.Error())
	assert.EqualError(t, (&Round{cfg: Config{Rank: 2}}).blame(t.Context(), seen, own), seen.Message)
}
