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
	recent := l.recent.Records()
	if l.length > shortList || len(recent) > 0 && recent[len(recent)-1].Row+1 != key {
		l.recent.Clear(tx)
	}
	if l.length <= shortList {
		for l.recent.Bytes() > recentBytes {
			l.recent.Pop(tx)
		}
		l.recent.Push(tx, store.Record{Message: &message.Message{Body: notNil(body)}, Row: key, Time: tx.Wall(), Size: len(body)})
	}
}

// forget drops the oldest of the cache for as long as they are in a run that is leaving the list.
func (l *List) forget(tx *store.Tx, r itemRun) {
	for recent := l.recent.Records(); len(recent) > 0 && r.first <= recent[0].Row && recent[0].Row <= r.last; recent = l.recent.Records() {
		l.recent.Pop(tx)
	}
}

// cached returns all of a run's items by rising key, or none.
func (l *List) cached(r itemRun) []store.Record {
	recent := l.recent.Records()
	if len(recent) == 0 || r.first < recent[0].Row || r.last > recent[len(recent)-1].Row {
		return nil
	}
	return recent[r.first-recent[0].Row:][:r.len()]
}
