package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership"
	"github.com/goc10d/goc10d/internal/membership/msgstore"
	"github.com/goc10d/goc10d/internal/membership/rendezvous"
	"github.com/goc10d/goc10d/internal/programs/linkcheck"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// examineJob adds the job's hosts and links to the sections, and prints them on rank 0.
func examineJob(ctx context.Context, out io.Writer, sections []section, timeout time.Duration) error {
	const untested = "the links were not tested: %w"
	plan, err := rendezvous.Resolve(rendezvous.Request{Timeout: timeout})
	if err != nil {
		return errors.Join(printSections(out, sections...), fmt.Errorf(untested, err))
	}
	if plan.Size == 1 {
		return printSections(out, sections...)
	}

	isPrinted := plan.Rank != 0
	var failures int
	err = meet(ctx, plan, func(ctx context.Context, s store.Store, localAddr string) error {
		hosts, err := linkcheck.Run(ctx, linkcheck.Config{
			Store: s, Rank: plan.Rank, Size: plan.Size, LocalAddr: localAddr, Backend: plan.Backend, Notes: notesOf(sections[0]),
		})
		if err != nil {
			return err
		}
		// The report comes before any rank fails, at which a launcher stops the others.
		if plan.Rank == 0 {
			isPrinted, failures = true, countFailures(hosts)
			if err := printSections(out, append(sections, hostSection(hosts, sections[0]), linkSection(hosts))...); err != nil {
				return err
			}
			return s.Set(ctx, "failures", rendezvous.Encode(failures))
		}
		failures, err = rendezvous.Decode[int](s.Get(ctx, "failures"))
		return err
	})
	switch {
	case failures > 0:
		return fmt.Errorf("%d of the checks of hosts and links failed; rank 0 has printed which", failures)
	case err != nil && !isPrinted:
		return errors.Join(printSections(out, sections...), fmt.Errorf(untested, err))
	case err != nil:
		return fmt.Errorf(untested, err)
	}
	return nil
}

// meet calls fn once all ranks have reached the store. Unlike Init, it needs no link between them.
func meet(ctx context.Context, plan rendezvous.Plan, fn func(ctx context.Context, s store.Store, localAddr string) error) error {
	waiting, cancel := context.WithTimeout(ctx, plan.Timeout)
	defer cancel()
	conn, err := connect(waiting, plan)
	if err != nil {
		return err
	}
	round, err := membership.Form(waiting, membership.Config{
		Store: conn.Store, Name: "doctor", Rank: plan.Rank, Size: plan.Size, Restarts: plan.Restarts, LastWill: true,
	}, func(ctx context.Context, s store.Store) error { return fn(ctx, s, conn.LocalAddr) })

	leaving, cancel := context.WithTimeout(ctx, timeouts.Leave)
	defer cancel()
	if err == nil {
		round.Release(leaving)
	}
	return errors.Join(conn.Explain(err), conn.Close(leaving))
}

// connect keeps the store on rank 0 if mpirun gives no address, and reaches it through MPI.
func connect(ctx context.Context, plan rendezvous.Plan) (*rendezvous.Conn, error) {
	if plan.HasAddress() {
		return plan.Connect(ctx)
	}
	if !plan.UnderMPI() {
		return nil, plan.NoAddress()
	}
	g, err := c10d.Init(ctx, c10d.Config{Backend: "mpi", Timeout: plan.Timeout})
	if err != nil {
		return nil, err
	}
	s, drain := msgstore.Open(g)
	return &rendezvous.Conn{Store: s, Close: func(ctx context.Context) error {
		drain(ctx)
		return g.Close()
	}}, nil
}

func notesOf(s section) map[string]string {
	notes := map[string]string{}
	for _, f := range s.findings {
		notes[f.name] = f.detail
		if f.err != nil {
			notes[f.name] = f.err.Error()
		}
	}
	return notes
}

func countFailures(hosts []linkcheck.Host) (n int) {
	for _, h := range hosts {
		if n += len(h.Failures); h.Problem != "" {
			n++
		}
	}
	return n
}

// label tells apart hosts of one name, as containers may be.
func label(h linkcheck.Host) string { return fmt.Sprintf("%s (rank %d)", h.Name, h.Ranks[0]) }

// hostSection also has the backends in which a host differs from rank 0's.
func hostSection(hosts []linkcheck.Host, backends section) section {
	s := section{title: "Hosts"}
	for _, h := range hosts {
		f := finding{name: label(h), detail: fmt.Sprint("ranks ", h.Ranks)}
		if h.Problem != "" {
			f.err = errors.New(h.Problem)
		} else if h.Address != "" {
			f.detail += fmt.Sprintf(" at %s, tested on ports %v", h.Address, h.Ports)
		}
		for _, b := range backends.findings {
			if note := h.Notes[b.name]; note != hosts[0].Notes[b.name] {
				f.detail += fmt.Sprintf("; %s differs: %s", b.name, note)
			}
		}
		s.findings = append(s.findings, f)
	}
	return s
}

func linkSection(hosts []linkcheck.Host) section {
	s := section{title: "Links"}
	working := 0
	for _, from := range hosts {
		if len(from.Ports) > 0 {
			working += len(hosts) - 1
		}
		for _, f := range from.Failures {
			working--
			s.findings = append(s.findings, finding{
				name: label(from) + " to " + label(hosts[f.To]), err: fmt.Errorf("%s: %s", f.Tried, f.Reason),
			})
		}
	}
	all := len(hosts) * (len(hosts) - 1)
	summary := finding{name: "all", detail: fmt.Sprintf("%d of %d work, counting each direction", working, all)}
	if all == 0 {
		summary.detail = "the job has one host"
	} else if working < all {
		summary.err = errors.New(summary.detail)
	}
	s.findings = append(s.findings, summary)
	return s
}
