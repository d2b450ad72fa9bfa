package queue

import "github.com/coney/coney/internal/store"

// A delivery must be on disk before it leaves, or a crash could bring the message back unflagged.
// That costs a sync for each round trip of a consumer. So a lane that delivers fast first records a
// lease on its next messages, and delivers those without waiting. After a crash all of them are
// flagged as possibly delivered, and none is charged an attempt.
const (
	leaseAfterSyncs = 16   // within leaseTime
	leaseTime       = 1000 // milliseconds
	shortestLease   = 32
	longestLease    = 8192
)

// Under a delivery limit below lowDeliveryLimit every attempt counts, so it is on disk before it starts.
const lowDeliveryLimit = 10

type lease struct {
	below  int64 // positions below this are covered
	length int64
	syncs  int
	batch  int64 // the last in which a sync was counted
	expiry store.Task
}

// cover makes sure that the file shows, before the batch's output leaves, that a position may have
// been delivered.
func (l *lane) cover(tx *store.Tx, position int64) {
	s := &l.lease
	if position < s.below {
		return
	}
	if tx.NeedSync(); s.batch == tx.Batch() {
		return
	}
	limit, limited := l.queue.options.deliveryLimit()
	if l.tail-position <= 1 || limited && limit < lowDeliveryLimit {
		return
	}
	s.batch, s.expiry.Do = tx.Batch(), l.endLease
	s.syncs++
	if tx.NoLaterThan(&s.expiry, tx.Now()+leaseTime); s.syncs >= leaseAfterSyncs {
		tx.BeforeCommit(&l.renewal)
	}
}

func (l *lane) renewLease(tx *store.Tx) {
	s := &l.lease
	s.length = min(max(4*s.length, shortestLease), longestLease)
	s.below = min(l.head+s.length, l.tail)
	l.saveAtCommit(tx)
	tx.AtClose(&s.expiry)
}

func (l *lane) endLease(tx *store.Tx) {
	s := &l.lease
	if s.below > l.head {
		l.saveAtCommit(tx)
	}
	s.below, s.length, s.syncs = 0, 0, 0
}
