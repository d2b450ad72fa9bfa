package native

import (
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/internal/store"
)

func jobVerbs() []*Verb {
	return []*Verb{
		define("JOB name unique", "show the job with a unique key that waits or runs in a queue", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			job, err := r.session.Job(tx, args[0], args[1])
			if err != nil {
				return err
			}
			r.OpenReply(r.ref, true)
			r.Text("state", job.State)
			if !job.Due.IsZero() {
				r.time("due", job.Due)
			}
			r.storedMessage(tx, nil, &job.MessageRow, true)
			r.EndFrame()
			return nil
		}),
		define("CANCEL-JOB name unique", "remove the job with a unique key, and stop it if it is running", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			job, err := r.session.CancelJob(tx, args[0], args[1])
			if err != nil {
				return err
			}
			return r.ok(option.Pair{Name: "state", Text: job.State})
		}),
		scheduleVerb(),
		listVerb("SCHEDULES", "list the schedules", func() core.Listing[core.ScheduleInfo] {
			return core.ListOf(func(_ *store.Tx, s *core.Session) ([]core.ScheduleInfo, error) { return s.Schedules() })
		}),
		define("DELETE-SCHEDULE name", "delete a schedule", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.done(r.session.DeleteSchedule(tx, args[0]))
		}),
	}
}

// notScheduled lists the options of PUBLISH that make no sense for a message which is published again and again.
var notScheduled = []string{"mandatory", "dedup", "delay", "at", "producer", "seq", "key"}

func scheduleVerb() *Verb {
	own := option.Fields[core.ScheduleOptions]()
	ofMessage := slices.DeleteFunc(publication.Fields(), func(f option.Field) bool { return slices.Contains(notScheduled, f.Name) })
	v := newVerb("SCHEDULE name cron target", "publish a message again and again, at the times of a cron expression", slices.Concat(own, ofMessage))
	v.HasBody = true
	v.parseStateless = func(args []string, f *proto.Frame) (statelessAction, error) {
		ownPairs, rest := splitOptions(f.Options, own)
		for _, pair := range rest {
			if slices.Contains(notScheduled, pair.Name) {
				return nil, fault.Invalid("option %s is not for a schedule", pair.Name)
			}
		}
		if err := publication.CheckNames(rest, v.Options); err != nil {
			return nil, err
		}
		var options core.ScheduleOptions
		if err := option.Set(&options, ownPairs...); err != nil {
			return nil, err
		}
		name, expression := args[0], args[1]
		p, err := publication.New(args[2], rest, f.Body)
		return func(r *responder, tx *store.Tx) error {
			info, err := r.session.SetSchedule(tx, name, expression, options, p.Message)
			return show(r, info, err)
		}, err
	}
	return v
}

// splitOptions separates the pairs that name one of these fields from the rest.
func splitOptions(pairs []option.Pair, fields []option.Field) (named, rest []option.Pair) {
	for _, pair := range pairs {
		if slices.ContainsFunc(fields, func(f option.Field) bool { return f.Name == pair.Name }) {
			named = append(named, pair)
		} else {
			rest = append(rest, pair)
		}
	}
	return named, rest
}
