package queue

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
	"github.com/coney/coney/message"
)

// Letter is a dead letter on its way to its queue's dead-letter exchange.
type Letter struct {
	// Message is routed by its Exchange and Key, and by the further Keys.
	Message *message.Message
	Keys    []string
	// AtLeastOnce says that it must wait rather than be dropped.
	AtLeastOnce bool
	// Vacate deletes its row ahead of time, as for [store.Tx.RoomToMove].
	Vacate func()
}

// Obstacle says why a dead letter must stay in its queue for now. The zero value is none.
type Obstacle struct {
	NoRoom  bool   // the disk or the file is full
	Full    *Queue // this queue would refuse it
	NoRoute bool   // it would reach no queue or stream
}

// mostIdleLetters is how many dead letters may wait in a queue before expiry and overflow wait too, so that
// a backlog which expires does not end up in memory. A consumer can always get past what is dead.
const mostIdleLetters = 100_000

// letters is the state of the dead letters that wait in a queue. They keep their rows until they can move.
type letters struct {
	count, bytes int64
	// blocked says that the first is waiting for its Obstacle to pass.
	blocked       bool
	send, reroute store.Task
}

// lettersPileUp reports whether expiry and overflow must wait until some letters have left.
func (q *Queue) lettersPileUp(tx *store.Tx) bool {
	return q.DeadLetters() >= mostIdleLetters || q.DeadLetters() > 0 && tx.AlmostOutOfRoom()
}

// Vacate deletes the row of a message that is about to be removed.
func (q *Queue) Vacate(tx *store.Tx, key int64) { tx.Delete(store.Messages, key, key) }

// DeadLetters returns how many dead letters wait in the queue.
func (q *Queue) DeadLetters() int64 {
	if q.letters == nil {
		return 0
	}
	return q.letters.count
}

// killFront gives up the record that front returned.
func (l *lane) killFront(tx *store.Tx, reason waitReason) {
	r, it, inRun := l.pop(tx)
	it.Value.waiting, it.Value.time = reason, tx.Wall()
	tx.Count(&l.queue.Traffic, store.Dead)
	left := l.sendAtOnce(tx, it, r.Message)
	l.notePopped(tx, it, inRun, left)
}

// killTaken gives up a message that has been taken out of its map.
func (l *lane) killTaken(tx *store.Tx, it item, reason waitReason) {
	it.Value.waiting, it.Value.time = reason, tx.Wall()
	tx.Count(&l.queue.Traffic, store.Dead)
	if l.sendAtOnce(tx, it, nil) {
		l.forget(tx, it)
	} else {
		l.changeRun(tx, it.Key, runChanged)
	}
}

// sendAtOnce reports whether a message that has just died is done with. If not, it now waits among the letters.
// m is nil unless it has been read.
func (l *lane) sendAtOnce(tx *store.Tx, it item, m *message.Message) bool {
	q := l.queue
	if q.options.DeadLetterExchange == nil {
		return true
	}
	// Each death moves two older letters, so that they catch up however busy the publishers keep the loop.
	for sent := 0; sent < 2 && l.letters.Len() > 0 && !tx.BatchOverfull() && q.sendNextLetter(tx); {
		sent++
	}
	isBehindOthers := l.letters.Len() > 0
	if isBehindOthers || tx.BatchOverfull() {
		l.addLetter(&l.letters, it)
		if !q.letters.blocked {
			tx.NextBatch(&q.letters.send)
		}
		return false
	}
	return l.send(tx, it, m)
}

// send reports whether a letter that is in no map has left, or been dropped. If not, it waits for its obstacle.
func (l *lane) send(tx *store.Tx, it item, m *message.Message) bool {
	q := l.queue
	if q.options.DeadLetterExchange == nil { // it went with a policy, and another may bring one
		l.addLetter(&l.stranded, it)
		return false
	}
	if m == nil {
		m = l.readTaken(tx, it).Message
	}
	if m == nil {
		return true // it is damaged
	}
	letter := q.newLetter(m, it.Value.waiting, it.Value.time)
	letter.Vacate = func() { q.Vacate(tx, l.key(it.Key)) }
	obstacle := q.host.DeadLetter(tx, letter)
	if obstacle == (Obstacle{}) {
		return true
	}
	if obstacle.NoRoute {
		l.addLetter(&l.stranded, it)
		return false
	}
	l.addLetter(&l.letters, it)
	q.letters.blocked = true
	if obstacle.NoRoom {
		tx.WhenRoomToMove(&q.letters.send)
	} else {
		obstacle.Full.awaitPlace(q)
	}
	return false
}

func (l *lane) addLetter(to *packed.Map[status], it item) {
	q := l.queue
	if q.letters == nil {
		q.letters = &letters{}
		q.letters.send.Do, q.letters.reroute.Do = q.sendLetters, q.reroute
	}
	to.Put(it.Key, it.Value, it.Number)
	q.letters.count++
	q.letters.bytes += int64(it.Number)
}

func (l *lane) takeLetter(from *packed.Map[status], it item) {
	from.Take(it.Key)
	waiting := l.queue.letters
	waiting.count--
	waiting.bytes -= int64(it.Number)
	waiting.blocked = waiting.blocked && waiting.count > 0
}

// sendLetters sends the waiting letters in order, until one is blocked or the batch is full.
func (q *Queue) sendLetters(tx *store.Tx) {
	q.letters.blocked = false
	for q.sendNextLetter(tx) {
		if tx.BatchFull() {
			tx.NextBatch(&q.letters.send)
			break
		}
	}
}

// sendNextLetter reports whether it is worth trying another.
func (q *Queue) sendNextLetter(tx *store.Tx) bool {
	if tx.Frozen || q.letters.blocked {
		return false
	}
	l, it, found := q.takeNextLetter()
	if found && l.send(tx, it, nil) {
		l.forget(tx, it)
		q.Wake(tx) // expiry may have waited for this
	}
	tx.Charge(1, 0)
	return found && !q.letters.blocked
}

func (q *Queue) takeNextLetter() (*lane, item, bool) {
	for _, l := range q.lanes {
		if it, found := l.stranded.Next(l.rerouteFrom); found && l.rerouting {
			l.rerouteFrom = it.Key + 1
			l.takeLetter(&l.stranded, it)
			return l, it, true
		}
		l.rerouting = false
		if it, found := l.letters.Next(0); found {
			l.takeLetter(&l.letters, it)
			return l, it, true
		}
	}
	return nil, item{}, false
}

// Reroute says that the letters which wait in the queue may now have another way to go. They are all read
// again, so the more there are, the longer it waits for further changes first.
func (q *Queue) Reroute(tx *store.Tx) {
	const lettersPerMillisecond = 10
	if count := q.DeadLetters(); count > 0 && !q.deleted {
		tx.NoLaterThan(&q.letters.reroute, tx.Now()+count/lettersPerMillisecond)
	}
}

func (q *Queue) reroute(tx *store.Tx) {
	for _, l := range q.lanes {
		l.rerouting, l.rerouteFrom = true, 0
	}
	q.sendLetters(tx)
}

// awaitPlace lets source send its letters once this queue has a place for one.
func (q *Queue) awaitPlace(source *Queue) {
	if q.awaitedBy == nil {
		q.awaitedBy = map[*Queue]struct{}{}
	}
	q.awaitedBy[source] = struct{}{}
}

func (q *Queue) offerPlace(tx *store.Tx) {
	if len(q.awaitedBy) == 0 {
		return
	}
	if stillFull := !q.deleted && q.ready > 0 && q.isFull(0, Admitted{}); stillFull {
		return
	}
	for source := range q.awaitedBy {
		if !source.deleted {
			tx.NextBatch(&source.letters.send)
		}
	}
	q.awaitedBy = nil
}

// DeadLettersRefusals reports whether the queue makes a dead letter of each message that it refuses.
func (q *Queue) DeadLettersRefusals() bool {
	return q.options.Overflow == RejectPublishDLX && q.options.DeadLetterExchange != nil
}

// Refusal returns that letter.
func (q *Queue) Refusal(tx *store.Tx, m *message.Message) Letter {
	tx.Count(&q.Traffic, store.Dead)
	return q.newLetter(m, reasonMaxLength, tx.Wall())
}
