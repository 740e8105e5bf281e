package inspect

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/platform"
)

// Identity says which rank of which job a [Server] answers for.
type Identity struct {
	// Attempt is the ID of the world, as in a flight record. IDs sort by age.
	Attempt string
	// Run is the same through a job's restarts and generations. It is empty if there can be none.
	Run        string
	Rank, Size int
}

// socketFormat, with slashes for its spaces, is the name of a socket, which so describes a rank
// even if that is stopped. Its last field is random, so that no other user can take the name first.
const (
	socketFormat = "%s %s %d %d %d %s"
	noRun        = "-"
)

func (id Identity) socketName() string {
	run := noRun
	if id.Run != "" {
		run = Digest(id.Run)
	}
	name := fmt.Sprintf(socketFormat, id.Attempt, run, id.Size, id.Rank, os.Getpid(), rand.Text()[:10])
	return strings.ReplaceAll(name, " ", "/")
}

// Digest returns a short word that stands for any text.
func Digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

type socket struct {
	name      string
	rank, pid int
}

// A Job is one attempt or generation of a job that has ranks on this host.
type Job struct {
	Attempt string
	Size    int

	run     string
	sockets []socket // by rising rank
}

// listJobs returns the jobs that the sockets' names tell of, the oldest first. Any user can make up such a name.
func listJobs() (jobs []Job, _ error) {
	names, err := platform.UserSockets()
	for _, name := range names {
		j, s := Job{}, socket{name: name}
		_, err := fmt.Sscanf(strings.ReplaceAll(name, "/", " "), socketFormat, &j.Attempt, &j.run, &j.Size, &s.rank, &s.pid, new(string))
		if err != nil || s.rank < 0 || s.rank >= j.Size {
			continue
		}
		i := slices.IndexFunc(jobs, j.is)
		if i < 0 {
			i, jobs = len(jobs), append(jobs, j)
		}
		jobs[i].sockets = append(jobs[i].sockets, s)
	}
	for _, j := range jobs {
		slices.SortFunc(j.sockets, func(a, b socket) int { return cmp.Compare(a.rank, b.rank) })
	}
	slices.SortFunc(jobs, func(a, b Job) int { return cmp.Compare(a.Attempt, b.Attempt) })
	return jobs, err
}

// Find returns this user's jobs on this host, the oldest first. Unless which is empty, it is
// the attempt's ID, or the number of a rank's process or of one from which that descends.
func Find(ctx context.Context, which string) ([]Job, error) {
	all, err := listJobs()
	all = slices.DeleteFunc(all, func(j Job) bool { return !j.matches(which) || !j.isOwn(ctx) })
	return slices.DeleteFunc(slices.Clone(all), func(j Job) bool { return slices.ContainsFunc(all, j.gaveWayTo) }), err
}

// PID returns the process of the job's first rank on this host.
func (j Job) PID() int { return j.sockets[0].pid }

func (j Job) is(other Job) bool {
	return j.Attempt == other.Attempt && j.Size == other.Size
}

func (j Job) matches(which string) bool {
	return which == "" || which == j.Attempt || slices.ContainsFunc(j.sockets, func(s socket) bool {
		for p, ok := platform.ReadProcess(strconv.Itoa(s.pid)); ok; p, ok = platform.ReadProcess(p.Parent) {
			if p.PID == which {
				return true
			}
		}
		return false
	})
}

func (j Job) isOwn(ctx context.Context) bool {
	return slices.ContainsFunc(j.sockets, func(s socket) bool {
		conn, _, err := platform.DialUser(ctx, s.name)
		return err == nil && conn.Close() == nil
	})
}

// gaveWayTo reports whether next has taken the job's place. A member that was evicted while it was stopped still has its socket.
func (j Job) gaveWayTo(next Job) bool {
	return j.run != noRun && j.run == next.run && j.Attempt < next.Attempt &&
		!slices.ContainsFunc(j.sockets, func(s socket) bool { return !isStopped(s.pid) })
}

// isStopped includes a process that a debugger holds.
func isStopped(pid int) bool {
	state := platform.ProcessState(pid)
	return state == 'T' || state == 't'
}
