package queue

import "github.com/coney/coney/internal/store"

// A delivery must be on disk before the message is sent, or a crash could bring the message back without its
// redelivered flag. That costs one sync for each round trip of a consumer. So a lane that delivers fast writes an
// advance mark: a position below which every message may have been delivered. The lane then delivers the messages below
// the mark without waiting for a sync. After a crash, all of those are flagged as redelivered, but no attempt is
// counted for them.
const (
	markAfterSyncs = 16   // a lane sets a mark once it has needed this many syncs within markTime
	markTime       = 1000 // milliseconds; the mark is cleared after this long
	shortestMark   = 32
	longestMark    = 8192
)

// lowDeliveryLimit is the delivery limit below which every attempt must be counted. A queue with a lower limit uses no
// advance mark, and writes each attempt to disk before the attempt starts.
const lowDeliveryLimit = 10

// advanceMark is the state of a lane's advance mark. The file has the mark in lane.doubt_below.
type advanceMark struct {
	below  int64 // positions below this one are marked as possibly delivered
	length int64 // how far ahead of the head the mark was last set
	syncs  int   // syncs that deliveries have needed since the mark was last cleared
	batch  int64 // the last batch in which a sync was counted
	expiry store.Task
}

// markDelivered makes sure that the file shows a position as possibly delivered before the batch's output is sent.
// Unless the advance mark covers the position, that takes a sync.
func (l *lane) markDelivered(tx *store.Tx, position int64) {
	mark := &l.mark
	if position < mark.below {
		return
	}
	tx.NeedSync()
	if mark.batch == tx.Batch() {
		return
	}
	limit, limited := l.queue.options.deliveryLimit()
	isLastMessage, countsEveryAttempt := l.tail-position <= 1, limited && limit < lowDeliveryLimit
	if isLastMessage || countsEveryAttempt {
		return
	}
	mark.batch, mark.expiry.Do = tx.Batch(), l.clearMark
	mark.syncs++
	tx.NoLaterThan(&mark.expiry, tx.Now()+markTime)
	if mark.syncs >= markAfterSyncs {
		tx.BeforeCommit(&l.extension)
	}
}

// extendMark moves the mark ahead of the head, four times as far as the last time.
func (l *lane) extendMark(tx *store.Tx) {
	mark := &l.mark
	mark.length = min(max(4*mark.length, shortestMark), longestMark)
	mark.below = min(l.head+mark.length, l.tail)
	l.saveAtCommit(tx)
	tx.AtClose(&mark.expiry)
}

func (l *lane) clearMark(tx *store.Tx) {
	mark := &l.mark
	if mark.below > l.head {
		l.saveAtCommit(tx)
	}
	mark.below, mark.length, mark.syncs = 0, 0, 0
}
