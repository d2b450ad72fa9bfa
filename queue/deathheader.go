package queue

import (
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// deathHeader lists the times that a message was dead-lettered. Its format, and that of the x-first-death-* and
// x-last-death-* headers, is RabbitMQ's.
const deathHeader = "x-death"

// newLetter returns the dead letter for a message that died at the given wall time. The queue must have a dead-letter
// exchange.
func (q *Queue) newLetter(m *message.Message, reason waitReason, wall int64) Letter {
	dead := *m
	dead.Exchange = *q.options.DeadLetterExchange
	dead.TTL, dead.Explicit = 0, m.Explicit&^message.TTL
	dead.Envelope = "" // the new headers outdate it
	dead.Headers = q.headersWithDeath(m, reason.String(), wall/1000)
	copies := route.CopyKeys(m, "CC")
	if key := q.options.DeadLetterKey; key != nil {
		dead.Key, copies = *key, nil
	}
	return Letter{Message: &dead, Keys: copies, AtLeastOnce: q.options.DeadLetterStrategy == AtLeastOnce}
}

// headersWithDeath returns m's headers with this death first in x-death. One entry of x-death counts all the deaths in
// one queue for one reason.
func (q *Queue) headersWithDeath(m *message.Message, reason string, unixSeconds int64) message.Table {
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

// wasRepublished reports whether m's exchange or key differs from those that its latest death would have given it. That
// means that a client has published m again, so its history starts over, as in RabbitMQ 4. Otherwise a second pass
// through the same queues would be mistaken for a cycle, and the message would be dropped.
func (q *Queue) wasRepublished(m *message.Message, latest message.Table) bool {
	origin := q.host.FindQueue(text(latest, "queue"))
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

// withShortDeaths returns a dead letter's headers with a shorter x-death. Each entry keeps only its first routing key, cut
// to 255 bytes. The latest entry's key stays whole unless it is the letter's own. Cycles and redrives need no more than that.
func withShortDeaths(m *message.Message) message.Table {
	var entries []message.Value
	for i, death := range deaths(m) {
		key := firstKey(death)
		if i > 0 || key == m.Key {
			key = key[:min(len(key), codec.MaxShortText)]
		}
		entries = append(entries, message.Nested(death.With("routing-keys", message.Array(message.String(key)))))
	}
	return m.Headers.With(deathHeader, message.Array(entries...))
}

// ShortenHistory makes the letter's x-death header smaller, by leaving routing keys out.
func (l Letter) ShortenHistory(*store.Tx) { l.Message.Headers = withShortDeaths(l.Message) }

func firstKey(death message.Table) (key string) {
	list, _ := death.Get("routing-keys")
	if keys, _ := list.Array(); len(keys) > 0 {
		key, _ = keys[0].Text()
	}
	return key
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

// CycleOf returns the queues in which a dead letter has died since a consumer last rejected it. The letter must not be
// routed to one of those again, because it would go round for ever with no consumer involved.
func CycleOf(_ *store.Tx, letter *message.Message) map[string]bool {
	queues := map[string]bool{}
	for _, death := range deaths(letter) {
		if text(death, "reason") == reasonRejected.String() {
			break
		}
		queues[text(death, "queue")] = true
	}
	return queues
}

// Death is the latest death of a dead letter.
type Death struct{ Queue, Reason, Exchange, Key string }

// LastDeath returns the latest death of a browsed message. The result is false if the message is not a dead letter.
func LastDeath(r *store.MessageRow) (Death, bool) {
	history := deaths(r.Message)
	if len(history) == 0 {
		return Death{}, false
	}
	last := history[0]
	key := firstKey(last)
	if wasCut := len(key) == codec.MaxShortText && strings.HasPrefix(r.Key, key); wasCut {
		key = r.Key
	}
	return Death{Queue: text(last, "queue"), Reason: text(last, "reason"), Exchange: text(last, "exchange"), Key: key}, true
}
