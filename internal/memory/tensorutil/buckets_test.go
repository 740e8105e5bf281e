package tensorutil_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

var floats, ints = tensor.Of(make([]float32, 2)), tensor.Of(make([]int64, 1))

func TestBucketsCloseAtTheirLimitsAndKeepDTypesApart(t *testing.T) {
	got, err := tensorutil.AssignBuckets([]tensor.Tensor{floats, ints, floats, floats, ints, floats}, 8, 16)
	require.NoError(t, err)
	assert.Equal(t, [][]int{{0}, {1}, {2, 3}, {4}, {5}}, got)

	got, err = tensorutil.AssignBuckets(nil, 8)
	require.NoError(t, err)
	assert.Empty(t, got)
}

func TestRefusesBadArguments(t *testing.T) {
	_, err := tensorutil.AssignBuckets([]tensor.Tensor{floats})
	assert.ErrorIs(t, err, fault.ErrInvalid)
	_, err = tensorutil.AssignBuckets([]tensor.Tensor{floats}, -1)
	assert.ErrorIs(t, err, fault.ErrInvalid)
	_, err = tensorutil.AssignBuckets([]tensor.Tensor{{}}, 8)
	assert.ErrorIs(t, err, fault.ErrInvalid)
}
