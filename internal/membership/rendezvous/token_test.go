package rendezvous

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

// newHome gives the test a home folder of its own, and returns where the token's file belongs.
func newHome(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	path, err := tokenFile()
	require.NoError(t, err)
	return path
}

func saveToken(t *testing.T, text string) string {
	path := newHome(t)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func assertMode(t *testing.T, want os.FileMode, path string) {
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, want, info.Mode().Perm(), path)
}

func TestAllWhoRaceToMakeTheFileGetOneSecret(t *testing.T) {
	path := newHome(t)
	tokens := make([]Token, 32)
	require.NoError(t, errors.Join(asynctest.Together(len(tokens), func(i int) (err error) {
		tokens[i], err = Token{}.BeyondLoopback()
		return err
	})...))
	for _, token := range tokens {
		assert.Equal(t, tokens[0], token)
	}
	assert.GreaterOrEqual(t, len(tokens[0].secret), 26)
	assertMode(t, 0o600, path)
	assertMode(t, 0o700, filepath.Dir(path))
	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, files, 1)

	newHome(t)
	another, err := Token{}.BeyondLoopback()
	require.NoError(t, err)
	assert.NotEqual(t, tokens[0].secret, another.secret)
}

func TestASecretIsTheSameHoweverItIsSaved(t *testing.T) {
	for _, text := range []string{"s3cret", "s3cret\n", "\ufeffs3cret\r\n", "\n  's3cret' \n\n", "\"s3cret\"\u00a0\r"} {
		saveToken(t, text)
		stored, err := Token{}.BeyondLoopback()
		require.NoError(t, err)
		assert.Equal(t, "s3cret", stored.secret, "%q", text)
		given, err := GivenToken(variables("C10D_TOKEN=" + text))
		require.NoError(t, err)
		assert.Equal(t, "s3cret", given.secret, "%q", text)
	}
}

func TestADamagedFileIsRefusedAndNotQuoted(t *testing.T) {
	for _, text := range []string{"", "\n", "s3cret\ns3cret\n", "\xff\xfes\x003\x00", string(make([]byte, 2*maxTokenFileBytes))} {
		path := saveToken(t, text)
		_, err := Token{}.BeyondLoopback()
		require.ErrorIs(t, err, fault.ErrInvalid)
		assert.ErrorContains(t, err, path)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestACopyThatOthersMayReadIsMadePrivate(t *testing.T) {
	path := saveToken(t, "s3cret")
	require.NoError(t, os.Chmod(path, 0o664))
	_, err := Token{}.BeyondLoopback()
	require.NoError(t, err)
	assertMode(t, 0o600, path)
}

func TestWithoutAHomeTheErrorSaysWhatToSet(t *testing.T) {
	newHome(t)
	for _, home := range []string{"", os.DevNull} {
		t.Setenv("HOME", home)
		_, err := Token{}.BeyondLoopback()
		assert.ErrorContains(t, err, "set C10D_TOKEN to the same secret on all hosts")
	}
}

func TestTheVariablesChooseTheToken(t *testing.T) {
	for env, want := range map[string]Token{
		"": {}, "C10D_NO_TOKEN=0": {}, "C10D_NO_TOKEN=1": NoToken, "C10D_NO_TOKEN= True\r": NoToken,
		"C10D_TOKEN=ours;C10D_NO_TOKEN=": {secret: "ours"},
	} {
		got, err := GivenToken(variables(env))
		require.NoError(t, err, env)
		assert.Equal(t, want, got, env)
	}
	for env, want := range map[string]string{"C10D_NO_TOKEN=maybe": "C10D_NO_TOKEN", "C10D_TOKEN=ours;C10D_NO_TOKEN=1": "unset one"} {
		_, err := Resolve(Request{Getenv: variables(plain + env)})
		assert.ErrorContains(t, err, want)
	}
}

func TestTheFilesSecretFromALauncherLetsARankUseAFileStore(t *testing.T) {
	saveToken(t, "s3cret")
	resolve(t, Request{InitMethod: "file:///store"}, "RANK=0;WORLD_SIZE=1;C10D_TOKEN=s3cret")
}

func TestMembersUnderDifferentLaunchersShareTheFile(t *testing.T) {
	path, e := newHome(t), Elastic{Token: NewToken()}
	local, err := e.SharedToken(true)
	require.NoError(t, err)
	assert.True(t, local.IsDefault())
	assert.NoFileExists(t, path)

	shared, err := e.SharedToken(false)
	require.NoError(t, err)
	assert.Equal(t, "the token in "+path, fmt.Sprint(shared))
}

func TestARefusalKeepsTheRankAtFault(t *testing.T) {
	conn := Conn{refusal: new(atomic.Pointer[string])}
	conn.refusal.Store(new("a host was refused"))
	peer, cause := fault.Blamed(conn.Explain(fault.Blame(3, errors.New("rank 3 never arrived"))))
	assert.Equal(t, 3, peer)
	require.EqualError(t, cause, "rank 3 never arrived; a host was refused")
	assert.NoError(t, conn.Explain(nil))
}
