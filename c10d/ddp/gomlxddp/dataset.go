package gomlxddp

import (
	"iter"
	"slices"

	"github.com/gomlx/gomlx/ml/train"
)

// A divisible is one step's batch for all ranks together.
type divisible struct {
	rows int
	// slice returns some rows, and a checksum of the whole batch.
	slice func(d *device, start, end int) (train.Batch, uint32, error)
}

// A dataset gives the loop this rank's part of each batch. Step n always gets the nth batch of the
// epochs laid end to end, which is what lets a run resume on any number of ranks.
type dataset struct {
	ddp   *DDP
	name  string
	epoch func(number int) iter.Seq2[divisible, error]
	err   error // from bad arguments
}

// A cursor is the place of a run in its data.
type cursor struct {
	expected     *dataset // the one that the loop is about to read
	byEpochs     bool     // whether the loop is in RunEpochs
	epoch, start int      // the first epoch that is not finished, and its first step
	estimate     estimate
	paused       *pass // the one to go on with at the next call of Iter
}

func (c *cursor) close() {
	if c.paused != nil {
		c.paused.stop()
		c.paused = nil
	}
}

func (ds *dataset) Name() string { return ds.name }

func (ds *dataset) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		stopped := false
		err := ds.feed(func(batch train.Batch) bool {
			stopped = !yield(batch, nil)
			return !stopped
		})
		if err != nil && !stopped {
			yield(train.Batch{}, err)
		}
	}
}

// feed gives one epoch to RunEpochs, and as many as it takes to RunSteps.
func (ds *dataset) feed(yield func(train.Batch) bool) error {
	r := ds.ddp.run
	if r == nil || r.cursor.expected != ds {
		return invalid("only a loop from DDP.NewLoop can read a dataset from Shard or Sample: " +
			"train with that loop, and evaluate on the plain dataset")
	}
	r.cursor.expected = nil
	if ds.err != nil {
		return ds.err
	}
	for {
		if more, err := r.feedEpoch(ds, yield); !more {
			return err
		}
		if r.cursor.byEpochs {
			r.cursor.expected = ds
			return nil
		}
	}
}

// A pass is the reading of one epoch.
type pass struct {
	ds    *dataset
	next  func() (divisible, error, bool)
	stop  func()
	step  int        // the one after the batches that have been read
	ahead *divisible // the batch that has been read and not used
}

// feedEpoch returns false if the loop has stopped.
func (r *run) feedEpoch(ds *dataset, yield func(train.Batch) bool) (more bool, _ error) {
	c := &r.cursor
	if c.paused != nil && c.paused.ds != ds {
		c.close()
	}
	p := c.paused
	if c.paused = nil; p == nil {
		p = &pass{ds: ds, step: c.start}
		p.next, p.stop = iter.Pull2(ds.epoch(c.epoch))
	}
	defer func() {
		if c.paused == nil {
			p.stop()
		}
	}()
	if err := r.correctEstimate(); err != nil {
		return false, err
	}
	fed := 0
	for ; ; fed++ {
		if err := p.skipTo(r.steps); err != nil {
			return false, err
		}
		if p.ahead == nil {
			break
		}
		if c.estimate.needsProbe() {
			// The pass goes on afterwards, because a dataset may shuffle each time that it is read.
			if more = r.probe(yield); more {
				c.paused = p
			}
			return more, nil
		}
		whole := *p.ahead
		p.ahead = nil
		if more, err := r.feedStep(ds, whole, yield); !more {
			// Trainers that take turns stop after every few steps, and could not read past all earlier batches each time.
			if err == nil && r.ddp.trainerSet.size > 1 {
				c.paused = p
			}
			return false, err
		}
	}
	if p.step == c.start {
		return false, invalid("the dataset %q has no batches", ds.name)
	}
	if c.byEpochs {
		c.estimate.length, c.estimate.fed = p.step-c.start, fed
	}
	c.epoch, c.start = c.epoch+1, p.step
	return true, nil
}

// skipTo reads up to the batch of the given step, unless it has one ahead or the epoch ends first.
func (p *pass) skipTo(step int) error {
	for p.ahead == nil {
		whole, err, ok := p.next()
		if !ok || err != nil {
			return err
		}
		if p.step++; p.step > step {
			p.ahead = &whole
		}
	}
	return nil
}

func (r *run) feedStep(ds *dataset, whole divisible, yield func(train.Batch) bool) (more bool, _ error) {
	start, mine := divide(whole.rows, r.group.Rank(), r.group.Size())
	batch, checksum, err := whole.slice(r.device, start, start+mine.rows)
	if err != nil {
		return false, err
	}
	if slices.Contains(batch.Inputs, nil) || slices.Contains(batch.Labels, nil) {
		return false, invalid("a batch of the dataset %q has a nil tensor", ds.name)
	}
	mine.shapes, mine.checksum = shapesOf(slices.Concat(batch.Inputs, batch.Labels)), checksum
	if err := catch(func() error { return r.beginStep(mine) }); err != nil {
		return false, err
	}
	more = yield(batch)
	if err := r.leaveStep(); err != nil {
		return false, err
	}
	return more, nil
}

// divide returns a rank's first row of a batch, and its share. A graph cannot run on no rows, so if
// the ranks outnumber them, several take the same row and share its weight.
func divide(rows, rank, size int) (start int, _ *share) {
	if rows < size {
		row := rank % rows
		takers := (size - row + rows - 1) / rows
		return row, &share{rows: 1, weight: 1 / float64(rows*takers), portion: 1 / float64(takers)}
	}
	start, end := (rank*rows+size-1)/size, ((rank+1)*rows+size-1)/size
	return start, &share{rows: end - start, weight: float64(end-start) / float64(rows), portion: 1}
}
