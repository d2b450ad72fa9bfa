package queue

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A list whose consumers keep up stays short, and they then read nothing from the file.
const (
	shortList   = 4096
	recentBytes = 2 << 20
)

func (l *List) remember(tx *store.Tx, key int64, body []byte) {
	recent := l.recent.Rows()
	if l.length > shortList || len(recent) > 0 && recent[len(recent)-1].RowID+1 != key {
		l.recent.Clear(tx)
	}
	if l.length <= shortList {
		for l.recent.Bytes() > recentBytes {
			l.recent.Pop(tx)
		}
		l.recent.Push(tx, store.MessageRow{Message: &message.Message{Body: notNil(body)}, RowID: key, Time: tx.Wall(), Size: len(body)})
	}
}

// forget drops the oldest of the cache for as long as they are in a run that is leaving the list.
func (l *List) forget(tx *store.Tx, r itemRun) {
	for recent := l.recent.Rows(); len(recent) > 0 && r.first <= recent[0].RowID && recent[0].RowID <= r.last; recent = l.recent.Rows() {
		l.recent.Pop(tx)
	}
}

// cached returns all of a run's items by rising key, or none.
func (l *List) cached(r itemRun) []store.MessageRow {
	recent := l.recent.Rows()
	if len(recent) == 0 || r.first < recent[0].RowID || r.last > recent[len(recent)-1].RowID {
		return nil
	}
	return recent[r.first-recent[0].RowID:][:r.len()]
}
