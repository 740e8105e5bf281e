package c10d

// backendRef is a lasting read lock on the native backend. With it the fast path
// takes only the queue's lock, which guards the reference. A second lock would add
// a twentieth to the time of a tiny call.
type backendRef struct {
	backend        *native // read-locked; nil for any other backend, and once given back
	inUse, revoked bool
}

func newBackendRef(backend Backend) backendRef {
	builtIn, ok := backend.(*native)
	if ok {
		builtIn.alive.RLock()
	}
	return backendRef{backend: builtIn}
}

// revoke lets the backend close, as soon as it is not in use.
func (r *backendRef) revoke() {
	r.revoked = true
	if !r.inUse {
		r.endUse()
	}
}

func (r *backendRef) endUse() {
	r.inUse = false
	if r.revoked && r.backend != nil {
		r.backend.alive.RUnlock()
		r.backend = nil
	}
}
