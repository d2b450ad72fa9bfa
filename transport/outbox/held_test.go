package outbox_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

func TestABadRowIsKeptWithItsReasonAndBlocksNoOther(t *testing.T) {
	r := newRig(t)
	r.brokerOptions.MaxMessageBytes = 100
	r.start()
	var failures []string
	for i, bad := range []struct{ column, value, reason string }{
		{"ttl", `'soon'`, "option ttl"},
		{"delay", `-5`, "option delay"},
		{"priority", `300`, "option priority"},
		{"at", `'tomorrow'`, "option at"},
		{"headers", `'[1]'`, "not a JSON object"},
		{"headers", `zeroblob(2000000)`, "the columns besides body"},
		{"options", `'x'`, "column options"},
		{"options", `'{"colour": 1}'`, `unknown option "colour"`},
		{"options", `'{"producer": "p"}'`, "has no use"},
		{"ttl, options", `1, '{"ttl": 2}'`, "its own column"},
		{"body", `zeroblob(101)`, "101 bytes"},
		{"vhost", `'shop'`, "shop"},
		{"exchange", `'events'`, "events"},
	} {
		r.exec(fmt.Sprintf(`INSERT INTO coney_outbox (name, %s) VALUES ('jobs', %s)`, bad.column, bad.value))
		failures = append(failures, fmt.Sprint(i+1, " ", bad.reason))
	}
	r.insert("jobs", "good")
	r.expect("jobs", "good")
	r.expectFailures(failures...)

	r.stop()
	r.start().expect("jobs", "good")
	r.expectFailures(failures...)

	r.exec(`UPDATE coney_outbox SET ttl = '1h', body = 'corrected' WHERE id = 1; DELETE FROM coney_outbox WHERE id > 2`)
	r.receive("jobs", "good", "corrected")
	r.flush()
	r.expectFailures(failures[1])
}

func TestRowsForAMissingQueueArriveInOrderOnceItExists(t *testing.T) {
	r := newRig(t).start()
	r.insertMany("later", 30, "n")
	r.insert("jobs", "other")
	r.expect("jobs", "other")
	must(t, r.broker.DeclareQueue(t.Context(), "later", queue.Options{}))
	r.insert("later", "31")
	r.receive("later", numbers(1, 31)...)
	r.expect("later")
	r.expectFailures()
	must(t, r.box.Close())
	r.expectRows()
}

func TestRowsForAMissingExchangeKeepTheirOrderAcrossKeys(t *testing.T) {
	r := newRig(t).start()
	r.exec(`INSERT INTO coney_outbox (exchange, name, body) VALUES ('events', 'z', 1), ('events', 'a', 2), ('events', 'z', 3)`)
	r.flush()
	must(t, r.box.Close())
	must(t, r.broker.DeclareExchange(t.Context(), "events", broker.ExchangeOptions{Type: "fanout"}))
	must(t, r.broker.Bind(t.Context(), broker.Binding{Exchange: "events", Destination: "jobs"}))
	r.exec(`INSERT INTO coney_outbox (exchange, name, body) VALUES ('events', 'b', 4)`)
	r.openOutbox()
	r.receive("jobs", numbers(1, 4)...)
}

func TestAFullQueueLosesAndReordersNothing(t *testing.T) {
	r := newRig(t).start()
	options := queue.Options{MaxLength: new(int64(2)), Overflow: queue.RejectPublishDLX, DeadLetterKey: new("jobs")}
	must(t, r.broker.DeclareQueue(t.Context(), "small", options))
	must(t, r.broker.Bind(t.Context(), broker.Binding{Exchange: "amq.direct", Destination: "small", Key: "key"}))
	r.insert("small", "1", "2", "3")
	r.exec(`INSERT INTO coney_outbox (exchange, name, body) VALUES ('amq.direct', 'key', 4)`)
	r.insert("jobs", "other")
	r.expect("small", "1", "2")
	r.expect("jobs", "other") // and no dead letter
	r.expectFailures("3 is full", "4 an earlier row")
	r.receive("small", "1")
	r.insert("small", numbers(5, 12)...)
	r.receive("small", numbers(2, 12)...)
	r.expect("small")
}

func TestAFullFileLosesAndReordersNothing(t *testing.T) {
	const rows, size = 50, 200_000
	r := newRig(t)
	r.brokerOptions.MaxSize = 8 << 20
	r.start().insertMany("jobs", rows, fmt.Sprintf(`printf('%%-%dd', n)`, size))
	if err := r.box.Flush(t.Context()); err != nil && !errors.Is(err, message.ErrNoSpace) {
		t.Fatal(err)
	}
	if info, err := r.broker.Queue(t.Context(), "jobs"); err != nil || info.Ready == 0 || info.Ready == rows {
		t.Fatalf("the file should be full with some of the rows: %+v, %v", info, err)
	}
	want := numbers(1, rows)
	for i := range want {
		want[i] += strings.Repeat(" ", size-len(want[i]))
	}
	r.receive("jobs", want...)
	r.expect("jobs")
}

// The notes of held rows must leave room for the messages.
func TestABacklogForAMissingQueueCannotFillTheFile(t *testing.T) {
	const rows = 4300
	r := newRig(t)
	r.brokerOptions.MaxSize = 8 << 20
	r.start().insertMany("later", rows, "n")
	if err := r.box.Flush(t.Context()); !errors.Is(err, message.ErrNoSpace) {
		t.Fatalf("the flush gave %v", err)
	}
	must(t, r.broker.DeclareQueue(t.Context(), "later", queue.Options{}))
	r.receive("later", numbers(1, rows)...)
}
