package c10d

// A lease keeps the native backend alive for [Group.runAtOnce], which so takes
// no lock but the queue's: another would be a twentieth of a tiny call.
// The queue's lock guards it.
type lease struct {
	backend        *native // read-locked; nil for any other backend, and once given back
	inUse, revoked bool
}

func leaseOf(backend Backend) lease {
	builtIn, ok := backend.(*native)
	if ok {
		builtIn.alive.RLock()
	}
	return lease{backend: builtIn}
}

// revoke lets the backend close, as soon as it is not in use.
func (l *lease) revoke() {
	l.revoked = true
	if !l.inUse {
		l.endUse()
	}
}

func (l *lease) endUse() {
	l.inUse = false
	if l.revoked && l.backend != nil {
		l.backend.alive.RUnlock()
		l.backend = nil
	}
}
