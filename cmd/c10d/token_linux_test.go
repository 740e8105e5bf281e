package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/testing/proctest"
)

func TestOnlyHoldersOfTheTokenReachTheStore(t *testing.T) {
	// start returns the address of a running job's store, and the token that its ranks got.
	start := func(flags, given string) (address, token string) {
		p := proctest.Start(t, withEnv(script("--no-label "+flags,
			`echo "$MASTER_ADDR:$MASTER_PORT,$C10D_TOKEN,pid $$"; exec sleep 300`), "C10D_TOKEN="+given))
		p.AwaitPIDs(1)
		fields := strings.Split(p.Stdout.String(), ",")
		return fields[0], fields[1]
	}
	dial := func(address, token string) error {
		client, err := store.Dial(t.Context(), address, store.WithToken(token))
		if err != nil {
			return err
		}
		return client.Close()
	}

	address, madeUp := start("", "")
	require.NoError(t, dial(address, madeUp))
	require.ErrorIs(t, dial(address, ""), store.ErrToken)
	_, another := start("", "")
	require.ErrorIs(t, dial(address, another), store.ErrToken)

	address, _ = start("", "'given'\r")
	require.NoError(t, dial(address, "given"))

	address, token := start("--no-token", "given")
	assert.Empty(t, token)
	require.NoError(t, dial(address, ""))

	t.Setenv("C10D_NO_TOKEN", "1")
	address, _ = start("", "")
	assert.NoError(t, dial(address, ""))
}

func TestARankWithTheWrongTokenIsToldWhatToSet(t *testing.T) {
	for _, flags := range []string{"", "--no-token"} {
		got := proctest.Run(t, withEnv(script(flags, `C10D_NO_TOKEN= C10D_TOKEN=guess exec "$C10D" bench --sizes 8`), "C10D="+program))
		assert.Equal(t, 1, got.Code)
		assert.Contains(t, got.Stderr, "set the same C10D_TOKEN on all hosts")
	}
}

func TestNodesShareTheTokenThatTheyAreGiven(t *testing.T) {
	const text = `exec "$C10D" bench --sizes 8`
	c := newCluster(t)
	t.Setenv("C10D_TOKEN", "ours")
	first := c.start(0, "", text)
	assert.Contains(t, c.start(1, "--no-token", text).Result().Stderr, "set the same C10D_TOKEN as on 127.0.0.1")
	assert.Equal(t, proctest.Result{}, c.start(1, "", text).Result())
	assert.Zero(t, first.Result().Code)
}
