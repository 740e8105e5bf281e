// Package rendezvous finds the job's store.
//
// [Resolve] reads the caller's settings and the launcher's variables into a
// [Plan], without touching the network. [Plan.Connect] reaches the store, and
// serves it if that falls to this rank. Package membership then forms groups in it.
package rendezvous
