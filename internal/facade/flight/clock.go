package flight

import "time"

// Resolution is about how far a [Ring] may be off in the time of a call.
const Resolution = 10 * time.Microsecond

// freshCycles is about the Resolution on any current processor.
const freshCycles = 1 << 15

// clock spares calls that follow each other closely from reading the time,
// which takes a sixth of a tiny all-reduce.
type clock struct {
	time   time.Duration
	cycles uint64 // when time was read
}

func (c *clock) exactly() time.Duration {
	c.time, c.cycles = Now(), cycles()
	return c.time
}

func (c *clock) roughly() time.Duration {
	if hasCycles && cycles()-c.cycles < freshCycles {
		return c.time
	}
	return c.exactly()
}
