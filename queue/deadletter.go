package queue

import (
	"slices"
	"strconv"

	"github.com/coney/coney/internal/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The reasons for a death, and the headers that record it, are RabbitMQ's.
const (
	reasonRejected      = "rejected"
	reasonExpired       = "expired"
	reasonMaxLength     = "maxlen"
	reasonDeliveryLimit = "delivery_limit"

	deathHeader = "x-death"
)

func (q *Queue) deadLetter(tx *store.Tx, m *message.Message, reason string) {
	tx.Count(&q.Traffic, store.Dead)
	if m == nil || q.options.DeadLetterExchange == nil {
		return
	}
	letter := *m
	letter.Exchange = *q.options.DeadLetterExchange
	letter.TTL, letter.Explicit = 0, m.Explicit&^message.TTL
	letter.Headers = q.recordDeath(m, reason, tx.Wall()/1000)
	copies := route.CopyKeys(m, "CC")
	if key := q.options.DeadLetterKey; key != nil {
		letter.Key, copies = *key, nil
	}
	q.host.DeadLetter(tx, &letter, copies)
}

// recordDeath returns m's headers with this death first in x-death. One entry counts all the deaths
// in one queue for one reason.
func (q *Queue) recordDeath(m *message.Message, reason string, unixSeconds int64) message.Table {
	history := deaths(m)
	if len(history) > 0 && q.wasRepublished(m, history[0]) {
		history = nil
	}
	firstDeath := len(history) == 0
	i := slices.IndexFunc(history, func(d message.Table) bool {
		return text(d, "queue") == q.name && text(d, "reason") == reason
	})
	var death message.Table
	if i >= 0 {
		count, _ := history[i].Get("count")
		n, _ := count.Int()
		death = history[i].With("count", message.Int(n+1))
		history = slices.Delete(history, i, i+1)
	} else {
		death = q.newDeath(m, reason, unixSeconds)
	}
	values := []message.Value{message.Nested(death)}
	for _, d := range history {
		values = append(values, message.Nested(d))
	}
	headers := m.Headers.With(deathHeader, message.Array(values...))
	prefixes := []string{"x-first-death-", "x-last-death-"}
	if !firstDeath {
		prefixes = prefixes[1:]
	}
	for _, prefix := range prefixes {
		headers = headers.With(prefix+"exchange", message.String(m.Exchange)).
			With(prefix+"queue", message.String(q.name)).With(prefix+"reason", message.String(reason))
	}
	return headers
}

// wasRepublished reports whether m did not come the way that its latest death would have sent it. A
// client has then published it again, and its history starts anew, as in RabbitMQ 4. Otherwise a
// second journey through the same queues would be taken for a cycle, and dropped.
func (q *Queue) wasRepublished(m *message.Message, latest message.Table) bool {
	origin := q.host.Neighbour(text(latest, "queue"))
	if origin == nil {
		return false
	}
	exchange, key := origin.options.DeadLetterExchange, origin.options.DeadLetterKey
	return exchange == nil || *exchange != m.Exchange || key != nil && *key != m.Key
}

func (q *Queue) newDeath(m *message.Message, reason string, unixSeconds int64) message.Table {
	keys := []message.Value{message.String(m.Key)}
	for _, key := range route.CopyKeys(m, "CC") {
		keys = append(keys, message.String(key))
	}
	death := message.Table{
		{Name: "count", Value: message.Int(1)},
		{Name: "reason", Value: message.String(reason)},
		{Name: "queue", Value: message.String(q.name)},
		{Name: "time", Value: message.IntOf(message.KindTime, unixSeconds)},
		{Name: "exchange", Value: message.String(m.Exchange)},
		{Name: "routing-keys", Value: message.Array(keys...)},
	}
	if codec.HasTTL(m) {
		death = death.With("original-expiration", message.String(strconv.FormatInt(m.TTL.Milliseconds(), 10)))
	}
	return death
}

// deaths returns the entries of x-death, latest first.
func deaths(m *message.Message) (history []message.Table) {
	list, _ := m.Headers.Get(deathHeader)
	values, _ := list.Array()
	for _, v := range values {
		if death, ok := v.Table(); ok {
			history = append(history, death)
		}
	}
	return history
}

func text(t message.Table, name string) string {
	v, _ := t.Get(name)
	s, _ := v.Text()
	return s
}

// WouldCycle reports whether a dead letter already died in this queue with no consumer rejecting it
// there or since. Such a loop would run for ever by itself.
func (q *Queue) WouldCycle(letter *message.Message) bool {
	for _, death := range deaths(letter) {
		if text(death, "reason") == reasonRejected {
			return false
		}
		if text(death, "queue") == q.name {
			return true
		}
	}
	return false
}

// Death is the latest death of a dead letter.
type Death struct{ Queue, Reason, Exchange, Key string }

// LastDeath returns the latest death of a browsed record, and whether it is a dead letter at all.
func LastDeath(r *store.Record) (Death, bool) {
	history := deaths(r.Message)
	if len(history) == 0 {
		return Death{}, false
	}
	d := Death{Queue: text(history[0], "queue"), Reason: text(history[0], "reason"), Exchange: text(history[0], "exchange")}
	list, _ := history[0].Get("routing-keys")
	if keys, _ := list.Array(); len(keys) > 0 {
		d.Key, _ = keys[0].Text()
	}
	return d, true
}
