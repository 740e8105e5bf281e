package flight

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const millisecond = Time(time.Millisecond)

// lockstep returns the records of ranks that work for so many milliseconds in each step, and then meet.
func lockstep(steps int, work func(step int) []Time) (records []*Record) {
	worldRanks := make([]int, len(work(0)))
	for rank := range worldRanks {
		worldRanks[rank] = rank
		records = append(records, record(rank))
	}
	now := second
	for step := range steps {
		end := now + slices.Max(work(step))*millisecond
		for rank, r := range records {
			c := barrier(uint32(step+1), Done, now+work(step)[rank]*millisecond)
			c.End, c.Waited = end, end.Sub(c.Start)
			r.Collectives, r.WorldRanks, r.Written = append(r.Collectives, c), worldRanks, end
		}
		now = end
	}
	return records
}

func steady(work ...Time) func(int) []Time { return func(int) []Time { return work } }

func stragglersIn(records []*Record) (ranks []int) {
	for _, s := range Stragglers(assemble(records)[0].loads()) {
		ranks = append(ranks, s.Rank)
	}
	return ranks
}

func TestStragglers(t *testing.T) {
	until := func(last int, before, after []Time) func(int) []Time {
		return func(step int) []Time {
			if step <= last {
				return before
			}
			return after
		}
	}
	for name, test := range map[string]struct {
		steps int
		work  func(step int) []Time
		want  []int
	}{
		"equal ranks":              {50, steady(100, 100, 100), nil},
		"one rank":                 {50, steady(100), nil},
		"one of two":               {50, steady(130, 100), []int{0}},
		"a tenth slower":           {50, steady(100, 110, 100), nil},
		"one fast rank":            {50, steady(100, 10, 100, 100), nil},
		"two about as slow":        {50, steady(100, 190, 100, 200), []int{3, 1}},
		"slow behind a slower one": {50, steady(100, 200, 100, 400), []int{3}},
		"too little lost":          {10, steady(1, 5, 1), nil},
		"too few calls":            {2, steady(100, 900, 100), nil},
		"one pause": {20, func(step int) []Time {
			if step == 10 {
				return []Time{9000, 100, 100}
			}
			return []Time{100, 100, 100}
		}, nil},
		"slow in turns":  {60, func(step int) []Time { return []Time{100, 100, 300, 100, 100}[step%3:][:3] }, nil},
		"slow long ago":  {500, until(150, []Time{900, 100, 100}, []Time{100, 100, 100}), nil},
		"slow of late":   {500, until(400, []Time{100, 100, 100}, []Time{100, 100, 300}), []int{2}},
		"very long step": {10, steady(60_000, 90_000, 60_000), []int{1}},
	} {
		assert.Equal(t, test.want, stragglersIn(lockstep(test.steps, test.work)), name)
	}
}

func TestStragglersNeedNoCommonClock(t *testing.T) {
	records := lockstep(50, steady(100, 100, 200))
	records[0].Written += 3600 * second
	for i := range records[0].Collectives {
		records[0].Collectives[i].Start += 3600 * second
		records[0].Collectives[i].End += 3600 * second
	}
	assert.Equal(t, []int{2}, stragglersIn(records))
}

func TestAJobThatHasLongHungHasNoStraggler(t *testing.T) {
	records := lockstep(50, steady(100, 100, 200))
	for _, r := range records {
		r.Written += 60 * second
	}
	assert.Empty(t, stragglersIn(records))
}

func TestAGoroutineThatOnlyReceivesHidesNoStraggler(t *testing.T) {
	records := lockstep(50, steady(100, 100, 200))
	for start := second; start < 11*second; start += second {
		records[2].Transfers = append(records[2].Transfers, Call{Kind: "Recv", State: Done, Start: start, End: start + second, Waited: time.Second})
	}
	assert.Equal(t, []int{2}, stragglersIn(records))
}

func TestARankThatPollsWithDeadlinesIsNoStraggler(t *testing.T) {
	records := lockstep(50, steady(1, 1, 200))
	for _, c := range records[2].Collectives {
		records[2].Transfers = append(records[2].Transfers,
			Call{Kind: "Recv", State: Withdrawn, Start: c.Start - 199*millisecond, End: c.Start, Waited: 199 * time.Millisecond})
	}
	assert.Empty(t, stragglersIn(records))
}

func TestDiagnoseEndsWithTheStragglers(t *testing.T) {
	lines := assemble(lockstep(50, steady(100, 190, 100, 200)))[0].Diagnose()
	assert.Equal(t, `the straggler is world rank 3: it was busy 100% of the time, and the median rank 49%; about as slow: world rank 1`,
		lines[len(lines)-1])
}
