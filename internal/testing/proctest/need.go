package proctest

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Need skips the test over an error, or fails it under GOC10D_TEST_NO_SKIPS, where everything must be installed.
func Need(t testing.TB, err error, advice string) {
	t.Helper()
	if err == nil {
		return
	}
	reason := strings.TrimPrefix(fmt.Sprint(advice, ": ", err), ": ")
	if os.Getenv("GOC10D_TEST_NO_SKIPS") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}
