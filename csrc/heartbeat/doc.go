// Package heartbeat writes to a socket at intervals, for as long as the process runs.
//
// A goroutine cannot promise that. It waits behind all others in the run queue, and it stops
// for the garbage collector, which in turn waits for a long copy to end. A thread that stays
// in C waits for none of these, yet stops when its process does.
package heartbeat
