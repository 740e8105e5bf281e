package fault

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/bindings"
)

func TestACodeOfANewerLibraryIsAnAbort(t *testing.T) {
	for _, code := range []bindings.Code{-1, 0, bindings.Internal, bindings.Internal + 1, 1000} {
		err := FromLibrary(&bindings.Error{Code: code, Message: "something new"})
		assert.ErrorIs(t, err, ErrAborted)
		assert.EqualError(t, err, "group aborted: something new")
	}
}
