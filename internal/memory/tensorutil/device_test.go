//go:build cgo

package tensorutil_test

import (
	"testing"

	"github.com/goc10d/goc10d/internal/testing/arithmetictest"
	"github.com/goc10d/goc10d/tensor"
)

func TestAVirtualDeviceGivesTheHostsBits(t *testing.T) { arithmetictest.Check(t, tensor.Virtual(0)) }
