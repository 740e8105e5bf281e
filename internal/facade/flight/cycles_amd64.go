package flight

const hasCycles = true

// cycles reads the time-stamp counter.
func cycles() uint64
