package core

import (
	"database/sql"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// producerMemory is how long a silent producer's number is kept.
	producerMemory = 24 * 3600 * 1000
	// sweepLag lets expired rows gather, so that one commit deletes many.
	sweepLag = 60_000
)

// dedup knows what has been published before: by deduplication id, and by a producer's number.
// Both stay in the file.
type dedup struct {
	window       int64
	producers    []*producer // those that published in this batch
	flush, sweep store.Task
}

type producer struct {
	vhost int64
	name  string
	seq   int64
}

var (
	selectDedup = store.SQL("dedup.find", `SELECT entry_offset, entry_id FROM dedup WHERE destination_id = ? AND dedup_id = ? AND expires > ?`)
	insertDedup = store.SQL("dedup.add", `INSERT OR REPLACE INTO dedup (destination_id, dedup_id, expires, entry_offset, entry_id) VALUES (?, ?, ?, ?, ?)`)
	oldestDedup = store.SQL("dedup.oldest", `SELECT min(expires) FROM dedup`)
	sweepDedup  = store.SQL("dedup.sweep-some", `DELETE FROM dedup WHERE (destination_id, dedup_id) IN
		(SELECT destination_id, dedup_id FROM dedup WHERE expires <= ?+0 ORDER BY expires, destination_id, dedup_id LIMIT ?+0)`)

	selectProducer = store.SQL("producer.find", `SELECT seq FROM producer WHERE vhost_id = ? AND name = ?`)
	saveProducer   = store.SQL("producer.save", `INSERT OR REPLACE INTO producer (vhost_id, name, seq, expires) VALUES (?, ?, ?, ?)`)
	oldestProducer = store.SQL("producer.oldest", `SELECT min(expires) FROM producer`)
	sweepProducers = store.SQL("producer.sweep-some", `DELETE FROM producer WHERE (vhost_id, name) IN
		(SELECT vhost_id, name FROM producer WHERE expires <= ?+0 ORDER BY expires, vhost_id, name LIMIT ?+0)`)
)

func loadDedup(tx *store.Tx, window time.Duration) *dedup {
	d := &dedup{window: window.Milliseconds()}
	d.flush.Do = d.saveProducers
	d.sweep.Do = func(tx *store.Tx) {
		rows := tx.BatchRows() / 8
		tx.Exec(sweepDedup, tx.Now(), rows)
		tx.Exec(sweepProducers, tx.Now(), rows)
		d.arm(tx)
	}
	d.arm(tx)
	return d
}

func (d *dedup) arm(tx *store.Tx) {
	for _, oldest := range []*store.Statement{oldestDedup, oldestProducer} {
		var expires sql.NullInt64
		if tx.Get(oldest, []any{&expires}); expires.Valid {
			tx.NoLaterThan(&d.sweep, expires.Int64+sweepLag)
		}
	}
}

// seen reports whether a target has had this deduplication id within the window, and where it went.
func (d *dedup) seen(tx *store.Tx, target int64, id string) (place, bool) {
	var at place
	var entryID string
	if !tx.Get(selectDedup, []any{&at.offset, &entryID}, target, id, tx.Now()) {
		return noPlace, false
	}
	at.id, _ = message.ParseID(entryID)
	return at, true
}

func (d *dedup) remember(tx *store.Tx, target int64, id string, at place) {
	tx.Exec(insertDedup, target, id, tx.Now()+d.window, at.offset, at.id.String())
	tx.NoLaterThan(&d.sweep, tx.Now()+d.window+sweepLag)
}

// checkSeq says whether p was stored before, and refuses it unless it is its producer's next.
// So once one is refused, all after it are too, and a resend cannot mistake them for stored.
func (d *dedup) checkSeq(tx *store.Tx, v *vhost, p Publication) (from *producer, repeat bool, err error) {
	if err := CheckName("producer", p.Producer); err != nil {
		return nil, false, err
	}
	if p.Seq < 1 {
		return nil, false, fault.Invalid("producer needs seq, which counts from 1")
	}
	from = d.producer(tx, v.id, p)
	if p.Seq > from.seq+1 {
		return nil, false, fault.New(message.ErrConflict, "producer %q sent seq %d, but %d comes next", p.Producer, p.Seq, from.seq+1)
	}
	return from, p.Seq <= from.seq, nil
}

func (d *dedup) producer(tx *store.Tx, vhost int64, p Publication) *producer {
	for i := len(d.producers) - 1; i >= 0; i-- {
		if known := d.producers[i]; known.name == p.Producer && known.vhost == vhost {
			return known
		}
	}
	// One that is not known, or no longer, starts wherever it says.
	from := &producer{vhost: vhost, name: p.Producer, seq: p.Seq - 1}
	tx.Get(selectProducer, []any{&from.seq}, vhost, p.Producer)
	d.producers = append(d.producers, from)
	tx.BeforeCommit(&d.flush)
	return from
}

func (d *dedup) saveProducers(tx *store.Tx) {
	for _, p := range d.producers {
		tx.Exec(saveProducer, p.vhost, p.name, p.seq, tx.Now()+producerMemory)
	}
	d.producers = nil
	tx.NoLaterThan(&d.sweep, tx.Now()+producerMemory+sweepLag)
}
