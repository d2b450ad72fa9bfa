package queue

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
	"github.com/coney/coney/message"
)

// Letter is a dead letter on its way to its queue's dead-letter exchange.
type Letter struct {
	// Message is routed by its Exchange and Key. Keys are additional routing keys, from its CC header.
	Message *message.Message
	Keys    []string
	// AtLeastOnce says that the letter must wait, and not be dropped, if a target is missing or full.
	AtLeastOnce bool
	// Vacate deletes the letter's old row early, to make room for the copies. See [store.Tx.RoomToMove].
	Vacate func()
}

// Obstacle says why a dead letter must stay in its queue for now. The zero value means that nothing stops it.
type Obstacle struct {
	NoRoom  bool   // the disk or the file is full
	Full    *Queue // this target queue is full
	NoRoute bool   // the letter would reach no queue or stream
}

// maxWaitingLetters is how many dead letters may wait in a queue before the queue pauses expiry and overflow. Each
// waiting letter takes memory, so without this limit a backlog that expires could fill it. Deliveries are not paused:
// they still dead-letter the expired messages in their way.
const maxWaitingLetters = 100_000

// letters is the state of the dead letters that wait in a queue. A letter keeps its row until it can be sent.
type letters struct {
	count, bytes int64
	// blocked says that the first letter is waiting for an Obstacle to clear.
	blocked       bool
	send, reroute store.Task
}

// tooManyLettersWait reports whether expiry and overflow must pause until some dead letters have been sent.
func (q *Queue) tooManyLettersWait(tx *store.Tx) bool {
	return q.DeadLetters() >= maxWaitingLetters || q.DeadLetters() > 0 && tx.AlmostOutOfRoom()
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

// deadLetterFront dead-letters the message that front returned, or drops it if there is no dead-letter exchange.
func (l *lane) deadLetterFront(tx *store.Tx, reason waitReason) {
	r, it, inRun := l.pop(tx)
	it.Value.waiting, it.Value.time = reason, tx.Wall()
	tx.Count(&l.queue.Traffic, store.Dead)
	left := l.sendOrQueue(tx, it, r.Message)
	l.savePopped(tx, it, inRun, left)
}

// deadLetterTracked is like deadLetterFront, for a tracked message that the caller has taken out of its map.
func (l *lane) deadLetterTracked(tx *store.Tx, it item, reason waitReason) {
	it.Value.waiting, it.Value.time = reason, tx.Wall()
	tx.Count(&l.queue.Traffic, store.Dead)
	if l.sendOrQueue(tx, it, nil) {
		l.removeTracked(tx, it)
	} else {
		l.changeRun(tx, it.Key, runChanged)
	}
}

// sendOrQueue sends a new dead letter now, if it can, and reports whether the letter was sent or dropped. Otherwise it
// adds the letter to those that wait. m is the message, or nil if the caller has not read it.
func (l *lane) sendOrQueue(tx *store.Tx, it item, m *message.Message) bool {
	q := l.queue
	if q.options.DeadLetterExchange == nil {
		return true
	}
	// For each new dead letter, send two older ones. The waiting letters then catch up, however busy the publishers
	// keep the loop.
	for range 2 {
		if l.letters.Len() == 0 || tx.BatchOverfull() || !q.sendNextLetter(tx) {
			break
		}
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

// send routes a dead letter that is in none of the lane's maps, and reports whether the letter was sent or dropped.
// Otherwise it adds the letter to those that wait, and arranges for another try.
func (l *lane) send(tx *store.Tx, it item, m *message.Message) bool {
	q := l.queue
	if q.options.DeadLetterExchange == nil { // its policy was removed, and another policy may set one
		l.addLetter(&l.unroutable, it)
		return false
	}
	if m == nil {
		m = l.readTracked(tx, it).Message
	}
	if m == nil {
		return true // the row is damaged, so the letter is dropped
	}
	letter := q.newLetter(it.Value.withError(m), it.Value.waiting, it.Value.time)
	letter.Vacate = func() { q.Vacate(tx, l.key(it.Key)) }
	obstacle := q.host.DeadLetter(tx, letter)
	if obstacle == (Obstacle{}) {
		return true
	}
	if obstacle.NoRoute {
		l.addLetter(&l.unroutable, it)
		return false
	}
	l.addLetter(&l.letters, it)
	q.letters.blocked = true
	if obstacle.NoRoom {
		tx.WhenRoomToMove(&q.letters.send)
	} else {
		obstacle.Full.addWaiter(q)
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

// sendNextLetter tries to send one waiting letter, and reports whether the caller should try another.
func (q *Queue) sendNextLetter(tx *store.Tx) bool {
	if tx.Frozen || q.letters.blocked {
		return false
	}
	l, it, found := q.takeNextLetter()
	if found && l.send(tx, it, nil) {
		l.removeTracked(tx, it)
		q.Wake(tx) // expiry and overflow may have been paused
	}
	tx.Charge(1, 0)
	return found && !q.letters.blocked
}

func (q *Queue) takeNextLetter() (*lane, item, bool) {
	for _, l := range q.lanes {
		if it, found := l.unroutable.Next(l.rerouteFrom); found && l.rerouting {
			l.rerouteFrom = it.Key + 1
			l.takeLetter(&l.unroutable, it)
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

// Reroute tells the queue that routes have changed, so that its waiting dead letters may now have a target. Trying
// again reads all the letters. So the queue first waits, in case more changes follow, and the wait grows with the
// number of letters.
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

// addWaiter notes that source has a dead letter for this queue, which is full.
func (q *Queue) addWaiter(source *Queue) {
	if q.waiters == nil {
		q.waiters = map[*Queue]struct{}{}
	}
	q.waiters[source] = struct{}{}
}

// wakeWaiters lets the queues that wait for room in this queue send their dead letters again, unless it is still full.
func (q *Queue) wakeWaiters(tx *store.Tx) {
	if len(q.waiters) == 0 {
		return
	}
	stillFull := !q.deleted && q.ready > 0 && q.isFull(0, Admitted{})
	if stillFull {
		return
	}
	for source := range q.waiters {
		if !source.deleted {
			tx.NextBatch(&source.letters.send)
		}
	}
	q.waiters = nil
}

// DeadLettersRefusals reports whether the queue dead-letters the messages that it refuses because it is full.
func (q *Queue) DeadLettersRefusals() bool {
	return q.options.Overflow == RejectPublishDLX && q.options.DeadLetterExchange != nil
}

// Refusal returns the dead letter for a message that the queue has refused, and counts it.
func (q *Queue) Refusal(tx *store.Tx, m *message.Message) Letter {
	tx.Count(&q.Traffic, store.Dead)
	return q.newLetter(m, reasonMaxLength, tx.Wall())
}
