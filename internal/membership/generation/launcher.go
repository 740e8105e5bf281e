package generation

import "net/url"

// Our launcher tells each process of an elastic job these, beside the variables of any other job.
const (
	MinVariable     = "C10D_MIN_RANKS"
	MaxVariable     = "C10D_MAX_RANKS"
	ProcessVariable = "C10D_PROCESS_ID" // its Identity.Process
)

// RecordKey is where a store holds the record of a job.
func RecordKey(job string) string { return "goc10d-elastic/" + url.PathEscape(job) + "/record" }

// LeaseKey is the key that a store holds while a lease lasts.
func LeaseKey(job, lease string) string {
	return "goc10d-elastic/" + url.PathEscape(job) + "/lease/" + lease
}

// EndTooFew returns the record with which a launcher ends a job that has too few processes and can get no more.
func EndTooFew(r Record, processes int) Record {
	r.fail(TooFew, "it has %d of the %d members that it needs, and no other can join%s", processes, r.Min, r.disputedError())
	r.Version++
	return r
}
