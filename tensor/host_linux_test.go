package tensor_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

func TestNewRefusesMoreThanTheHostHas(t *testing.T) {
	assert.ErrorIs(t, errorOf(tensor.New(tensor.CPU, tensor.Complex128, 1<<22, 1<<22)), fault.ErrUnavailable)
}
