package rendezvous

import (
	"fmt"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// HostTimeout returns the time after which a silent host counts as vanished: the given one
// unless that is zero, or else C10D_HOST_TIMEOUT, or else the default. A nil getenv stands for os.Getenv.
func HostTimeout(given time.Duration, getenv func(string) string) (d time.Duration, err error) {
	s := environment(getenv).first("C10D_HOST_TIMEOUT")
	switch {
	case given != 0:
		d, s = given, setting{"Config.HostTimeout", given.String()}
	case s.isSet():
		d, err = s.duration()
	default:
		d = timeouts.Host
	}
	if err != nil || d < timeouts.MinHost || d > timeouts.MaxHost {
		return 0, fmt.Errorf("%v: want a time from 1s to 24h, such as 20s or 5m", s)
	}
	return d, nil
}
