package c10dtest_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestThreadedConforms(t *testing.T) { c10dtest.Suite{}.Test(t, c10d.Config{Backend: "threaded"}) }

func TestAllCasesRunOnOneGroupWithEveryExcuse(t *testing.T) {
	c10dtest.Run(t, 3, c10dtest.Suite{AnyOrder: true, NoTags: true}.TestRank)
}
