package core

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// origins remembers, for ever, which offsets of each origin each target has received. It stores them as runs of
// offsets. So snapshots can be merged in any order, and a forwarder can resend after any time.
type origins struct {
	targets map[int64]bool // the targets that have runs or devices
	devices *devices
	runs    map[originKey]*originRun
	used    []*originRun // the values of runs, in the order of their first use in this batch
	flush   store.Task
	page    originPage
}

// originPage caches the origins of the entries around the one that was last asked about, since readers go in order.
type originPage struct {
	stream      int64
	first, last int64
	found       map[int64]store.Origin
}

// Origin returns where a row of this destination came from, or nil. d may be nil.
func (d *Destination) Origin(tx *store.Tx, r *store.MessageRow) *message.Origin {
	if d == nil || d.Stream == nil || len(d.vhost.broker.origins.targets) == 0 {
		return nil
	}
	const entries = 64
	page, offset := &d.vhost.broker.origins.page, stream.Offset(r)
	if page.stream != d.id || offset < page.first || offset > page.last {
		last := min(offset+entries, d.Stream.Resolve(tx, stream.Next())) - 1
		*page = originPage{d.id, offset, last, d.Stream.Origins(tx, offset, last)}
	}
	if o, ok := page.found[offset]; ok {
		return &message.Origin{Name: o.Name, Offset: o.Offset, Time: time.UnixMilli(o.Time)}
	}
	return nil
}

type originKey struct {
	target int64
	stream string
}

// originRun is a run of an origin's offsets that a target has received. For each target and origin, memory has one run:
// the last that starts at or before the offset that was last looked up.
type originRun struct {
	originKey
	name        string // the origin of its first message
	first, last int64
	time        int64 // the latest time of the run's messages
	limit       int64 // where the next run starts
	changed     bool
}

var (
	selectRunTargets    = selectTargets("origin_run")
	selectDeviceTargets = selectTargets("origin")

	selectRun = store.SQL("origin_run.find", `SELECT name, first, last, time FROM origin_run
		WHERE target_id = ?+0 AND stream = ? AND first <= ?+0 ORDER BY first DESC LIMIT 1`)
	selectNextRun = store.SQL("origin_run.next", `SELECT first FROM origin_run WHERE target_id = ?+0 AND stream = ? AND first > ?+0 ORDER BY first LIMIT 1`)
	saveRun       = store.SQL("origin_run.save", `INSERT OR REPLACE INTO origin_run (target_id, stream, first, last, time, name) VALUES (?, ?, ?, ?, ?, ?)`)
)

// selectTargets declares a query that lists the targets of a table's rows, and reads only one row of each.
func selectTargets(table string) *store.Statement {
	return store.SQL(table+".targets", `WITH RECURSIVE t(id) AS (SELECT min(target_id) FROM `+table+`
		UNION ALL SELECT (SELECT min(target_id) FROM `+table+` WHERE target_id > t.id) FROM t WHERE id IS NOT NULL)
		SELECT id FROM t WHERE id IS NOT NULL`)
}

// SparseOrigin is the prefix of an origin's identity if its offsets need not be consecutive: a queue's positions, the
// lines of an import, or one era of a stream. [Session.FindGaps] skips such origins.
const SparseOrigin = "~"

// filterMark stands between the stream and the filter in the name of a set of runs.
const filterMark = "?"

func (b *Broker) loadOrigins(tx *store.Tx) *origins {
	o := &origins{targets: map[int64]bool{}, runs: map[originKey]*originRun{}, devices: b.loadDevices(tx)}
	for _, statement := range []*store.Statement{selectRunTargets, selectDeviceTargets} {
		for _, row := range store.Select[struct{ ID int64 }](tx, statement) {
			o.targets[row.ID] = true
		}
	}
	o.flush.Do = o.save
	return o
}

func (o *origins) save(tx *store.Tx) {
	for _, r := range o.used {
		r.save(tx)
	}
	o.used = nil
	clear(o.runs)
}

func (r *originRun) save(tx *store.Tx) {
	if r.changed {
		tx.Exec(saveRun, r.target, r.stream, r.first, r.last, r.time, r.name)
		r.changed = false
	}
}

func (o *origins) find(tx *store.Tx, key originKey, offset int64) *originRun {
	r := o.runs[key]
	if r == nil {
		r = &originRun{}
		o.runs[key], o.used = r, append(o.used, r)
		tx.BeforeCommit(&o.flush)
	} else if offset >= r.first && offset < r.limit {
		return r
	}
	r.save(tx)
	*r = originRun{originKey: key, first: -2, last: -2, limit: math.MaxInt64}
	tx.Get(selectRun, []any{&r.name, &r.first, &r.last, &r.time}, key.target, key.stream, offset)
	tx.Get(selectNextRun, []any{&r.limit}, key.target, key.stream, offset)
	return r
}

// keyOf returns the set of runs that an origin is added to. The runs of a filtered origin cover the offsets that the
// filter has left out, so each filter has a set of its own.
func keyOf(target int64, origin *store.Origin) originKey {
	if origin.Filter != "" {
		return originKey{target, SparseOrigin + origin.Stream + filterMark + origin.Filter}
	}
	if _, era := format.CutEra(origin.Stream); era != "" && !strings.HasPrefix(origin.Stream, SparseOrigin) {
		return originKey{target, SparseOrigin + origin.Stream}
	}
	return originKey{target, origin.Stream}
}

// has reports whether a target has received a message before. It compares the time too, since a backup that is restored
// within one era gives old offsets to new messages.
func (o *origins) has(tx *store.Tx, target int64, origin *store.Origin) bool {
	r := o.find(tx, keyOf(target, origin), origin.Offset)
	found := origin.Offset <= r.last && origin.Time <= r.time
	if found || origin.Filter == "" {
		return found
	}
	unfiltered := *origin
	unfiltered.Filter = ""
	return o.has(tx, target, &unfiltered)
}

// privateGaps names the set of runs in which a tied origin's gaps are found, if the shared set is another origin's.
// Otherwise it is zero.
type privateGaps struct{ private, shared string }

func (o *origins) add(tx *store.Tx, target int64, origin *store.Origin, gaps privateGaps) {
	key := keyOf(target, origin)
	o.find(tx, key, origin.Offset).add(tx, origin)
	o.targets[target] = true
	if key.stream == origin.Stream || origin.Filter != "" {
		return
	}
	// Gaps are found in a second set of runs, which covers all of a stream's eras together and has few rows.
	whole, _ := format.CutEra(origin.Stream)
	r := o.find(tx, originKey{target, cmp.Or(gaps.private, whole)}, origin.Offset)
	if isEmpty := r.last < 0 && r.limit == math.MaxInt64; isEmpty && gaps.private != "" && origin.Offset > 0 {
		// What came before the two origins parted is accounted for in the shared set.
		if shared := o.find(tx, originKey{target, gaps.shared}, origin.Offset-1); shared.last >= 0 {
			r.name, r.first, r.last, r.time, r.changed = origin.Name, 0, min(shared.last, origin.Offset-1), origin.Time, true
		}
	}
	if origin.Offset > r.last {
		r.add(tx, origin)
	}
}

func (r *originRun) add(tx *store.Tx, origin *store.Origin) {
	continues := r.last >= 0 && origin.Offset > r.last && origin.Offset-origin.Skipped <= r.last+1
	if !continues {
		r.save(tx)
		first := origin.Offset
		if origin.Offset > r.last {
			first = max(origin.Offset-origin.Skipped, 0)
		}
		r.name, r.first, r.time = origin.Name, first, origin.Time
	}
	r.last, r.time, r.changed = origin.Offset, max(r.time, origin.Time), true
}

func (o *origins) drop(tx *store.Tx, target int64) {
	if o.targets[target] {
		o.save(tx)
		delete(o.targets, target)
		tx.Discard(store.OriginRuns, target, target)
		tx.Discard(store.Origins, target, target)
	}
}
