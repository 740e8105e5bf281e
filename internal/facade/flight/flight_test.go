package flight

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
)

const second = Time(time.Second)

// record returns that of a rank of three, written at second 100.
func record(rank int, calls ...Call) *Record {
	return &Record{
		Attempt: "a", GroupID: "a", Group: "world", Backend: "shm", Rank: rank, WorldRanks: []int{0, 1, 2},
		Written: 100 * second, Reason: OnRequest, Collectives: calls,
	}
}

func barrier(sequence uint32, state State, start Time) Call {
	return Call{Sequence: sequence, Kind: "Barrier", State: state, Start: start}
}

func TestDiagnose(t *testing.T) {
	done := func(c Call) Call { c.Sequence, c.State = 1, Done; return c }
	refused := Call{Sequence: 1, Kind: "Barrier", State: Refused, Error: "bad\n\x1b[0m"}
	const calm = "no recorded call failed, differed or hung"
	for name, test := range map[string]struct {
		calls [3][]Call
		want  []string
	}{
		"factors may differ": {[3][]Call{
			{done(Call{Op: "PreMulSum(1)"})}, {done(Call{Op: "PreMulSum(2)"})}, {done(Call{Op: "PreMulSum(3)"})},
		}, []string{calm}},
		"the lengths in lists may differ": {[3][]Call{
			{done(Call{Kind: "GatherList", Count: 1})}, {done(Call{Kind: "GatherList", Count: 2})}, {done(Call{Kind: "GatherList"})},
		}, []string{calm}},
		"all refuse": {[3][]Call{{refused}, {refused}, {refused}}, []string{calm}},
		"one refuses": {
			[3][]Call{{refused}, {barrier(1, Running, 0)}, {barrier(1, Running, 0)}},
			[]string{"the ranks diverged at call 1:", "  ranks 1, 2: Barrier", "  rank 0: Barrier, refused: bad [0m"},
		},
		"a record from before waits were kept blames nobody": {
			[3][]Call{{barrier(1, Done, second)}, {barrier(1, Done, 3*second)}, {barrier(1, Done, second)}}, []string{calm},
		},
		"sequences wrap": {[3][]Call{
			{barrier(math.MaxUint32, Done, 0), barrier(1, Running, second)},
			{barrier(math.MaxUint32, Done, 0)},
			{barrier(1, Running, 3*second)},
		}, []string{
			"call 1, Barrier, was still waiting on ranks 0, 2",
			"rank 1 had not made it 1m39s later; its last was call 4294967295, Barrier",
			"rank 2 came 2s after rank 0",
		}},
		"an old record blames nobody": {
			[3][]Call{{barrier(1, Running, 101*second)}, {barrier(1, Running, 101*second)}, nil},
			[]string{
				"call 1, Barrier, was still waiting on ranks 0, 1",
				"rank 2 wrote its record 1s before that call began; it had made no collective call",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			attempt := assemble([]*Record{record(2, test.calls[2]...), record(0, test.calls[0]...), record(1, test.calls[1]...)})[0]
			assert.Equal(t, `group "world", size 3, on shm:`+"\n  "+strings.Join(test.want, "\n  "), strings.Join(attempt.Diagnose(), "\n"))
		})
	}
}

func TestDiagnoseGivesWorldRanksInASubgroup(t *testing.T) {
	records := []*Record{record(0, barrier(1, Failed, second)), record(1)}
	for _, r := range records {
		r.GroupID, r.Group, r.WorldRanks = "b", "world/dp", []int{7, 5, 3}
	}
	records[0].Failure = &Failure{Time: 2 * second, Op: "Barrier", Error: "boom"}
	assert.Equal(t, []string{
		`group "world/dp", size 3, on shm, made of world ranks 7, 5, 3:`,
		"  call 1, Barrier, failed on world rank 7",
		"  world rank 5 had not made it 1m39s later; it had made no collective call",
		"  world rank 3 left no record (killed, exited first, still running, or on another file system)",
		"  first error, on world rank 7 in Barrier: boom",
	}, assemble(records)[0].Diagnose())
}

func TestDiagnoseStaysShortForManyRanks(t *testing.T) {
	worldRanks := make([]int, 1000)
	var records []*Record
	for rank := range worldRanks {
		worldRanks[rank] = rank
		if rank%2 == 0 {
			r := record(rank, Call{Sequence: 1, Kind: "Broadcast", Count: rank, State: Failed})
			r.WorldRanks = worldRanks
			records = append(records, r)
		}
	}
	assert.Less(t, len(strings.Join(assemble(records)[0].Diagnose(), "\n")), 600)
	assert.Equal(t, "ranks 0-3, 5, 6, 9", fault.Ranks([]int{0, 1, 2, 3, 5, 6, 9}))
}

func TestWriteTakesAnyGroupName(t *testing.T) {
	dir := t.TempDir()
	names := []string{"../../up", "a/b", "a\\b", "\x00\xff", strings.Repeat("長n", 500), "same", "same"}
	for i, name := range names {
		r := record(0)
		r.Group, r.GroupID = name, fmt.Sprint("20261226T120309.614Z-mi4t6lm", i)
		assert.False(t, Recorded(dir, r.GroupID))
		for range 2 {
			path, err := r.Write(dir)
			require.NoError(t, err)
			assert.Equal(t, dir, filepath.Dir(path))
		}
		assert.True(t, Recorded(dir, r.GroupID))
	}
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, files, len(names))
}

func TestReadSaysWhatIsWrongWithAFile(t *testing.T) {
	path, err := record(1, barrier(1, Done, 0)).Write(t.TempDir())
	require.NoError(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	good := string(data)

	for content, want := range map[string]string{
		"":                    "it is cut off",
		good[:len(good)/2]:    "it is cut off",
		"\x7fELF":             "it is not a flight record",
		`{"traceEvents": []}`: "it is not a flight record",
		`[1, 2]`:              "it is not a flight record",
		`{"rank": "new", "format": "goc10d-trace", "version": 2}`: "it has format version 2, and this program reads version 1",
		strings.Replace(good, `"rank":1`, `"rank":"x"`, 1):        "it is damaged",
		strings.Replace(good, `"rank":1`, `"rank":3`, 1):          "there is no rank 3 in a group of 3",
	} {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		attempts, skipped, err := Read(filepath.Dir(path))
		require.NoError(t, err)
		assert.Empty(t, attempts)
		require.Len(t, skipped, 1)
		assert.ErrorContains(t, skipped[0], want)
		assert.ErrorContains(t, skipped[0], filepath.Base(path))
	}
}

func TestTimelineHasNoOverlapOnATrack(t *testing.T) {
	queued := barrier(3, Done, 4*second)
	queued.End = 8 * second
	timed := barrier(2, Done, 4*second)
	timed.End = 6 * second
	early := record(0, barrier(1, Done, second), timed, queued, barrier(4, Running, 9*second), barrier(5, Queued, 9*second))
	early.Transfers = []Call{
		{Kind: "Send", State: Done, Start: second, End: 3 * second},
		{Kind: "Recv", State: Done, Start: 2 * second, End: 4 * second},
	}
	var out bytes.Buffer
	require.NoError(t, assemble([]*Record{early, record(1, barrier(1, Done, 3*second))})[0].WriteTimeline(&out))

	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			TS, Dur  float64
			PID, TID int
			Args     map[string]any
		}
	}
	require.NoError(t, json.Unmarshal(out.Bytes(), &trace))
	var seconds []float64
	var processes []any
	free := map[int]float64{}
	for _, e := range trace.TraceEvents {
		if e.Name == "process_name" {
			processes = append(processes, e.Args["name"])
		}
		if e.Ph == "X" {
			assert.GreaterOrEqual(t, e.TS, free[e.TID], e)
			free[e.TID] = e.TS + e.Dur
			seconds = append(seconds, math.Round(e.Dur/1e6))
		}
	}
	assert.Equal(t, []float64{2, 2, 2, 91, 2, 2, 0}, seconds)
	assert.Equal(t, []any{"rank 0 (, pid 0)", "rank 1 (, pid 0)"}, processes)
}

func FuzzRead(f *testing.F) {
	for rank, state := range []State{Done, Failed, Refused} {
		r := record(rank, barrier(1, Done, 0), barrier(2, state, second))
		r.Format, r.Version = formatName, formatVersion
		data, err := json.Marshal(r)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		_, err := record(1, barrier(1, Done, 0), barrier(2, Running, 0)).Write(dir)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "x"+extension), data, 0o600))
		attempts, _, err := Read(dir)
		require.NoError(t, err)
		for _, attempt := range attempts {
			assert.NotEmpty(t, attempt.Diagnose())
			assert.NoError(t, attempt.WriteTimeline(new(bytes.Buffer)))
		}
	})
}
