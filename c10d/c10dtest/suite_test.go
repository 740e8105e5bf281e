package c10dtest_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The suite runs on each backend in tests/integration. Here it runs with its options.
func TestSuiteWithEveryOptionButLacks(t *testing.T) {
	suite := c10dtest.Suite{
		Device: tensor.Virtual, AnyOrder: true, NoTags: true,
		Skip: func(name string) bool { return name == "transfers/ring" },
	}
	suite.Test(t, c10d.Config{Backend: "shm", Size: 2})
}
