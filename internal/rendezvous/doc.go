// Package rendezvous brings the ranks of a job together, in three steps.
//
// [Resolve] reads the caller's settings and the launcher's variables into a
// [Plan], without touching the network. [Plan.Connect] reaches the job's store,
// and serves it if that falls to this rank. [Meet] is the barrier at which the
// members of one group find that all are there and agree.
package rendezvous
