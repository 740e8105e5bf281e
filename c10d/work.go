package c10d

// Work is an Async call. It completes by itself, whether or not anyone waits for it.
type Work struct {
	done   chan struct{}
	err    error
	source int
}

func newWork() *Work { return &Work{done: make(chan struct{}), source: noRank} }

func (w *Work) finish(err error) *Work {
	w.err = err
	close(w.done)
	return w
}

// Wait returns the call's result once it is done. The call's own context bounds the wait.
func (w *Work) Wait() error {
	<-w.done
	return w.err
}

// Done is closed once the call has completed or failed, and has let go of its tensors.
func (w *Work) Done() <-chan struct{} { return w.done }

// Source returns the sender once a receive has succeeded, and -1 otherwise.
func (w *Work) Source() int {
	select {
	case <-w.done:
		return w.source
	default:
		return noRank
	}
}

// WaitAll waits for every one of works that is not nil, also after one has failed,
// so that all have let go of their tensors. It returns the first error in the list.
func WaitAll(works ...*Work) (first error) {
	for _, w := range works {
		if w == nil {
			continue
		}
		if err := w.Wait(); first == nil {
			first = err
		}
	}
	return first
}
