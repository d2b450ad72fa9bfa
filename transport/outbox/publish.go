package outbox

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// rowsPrunedByPublish is how many published rows one call of Outbox.Publish deletes at most.
const rowsPrunedByPublish = 16

// Publish is the function [Publish], and also deletes a few rows that have been published. So the table stays small,
// although only the app writes to it. If tx is rolled back, those rows are left for Close.
func (o *Outbox) Publish(ctx context.Context, tx *sql.Tx, name string, m message.Message) error {
	if err := Publish(ctx, tx, name, m); err != nil {
		return err
	}
	signal(o.changed) // not every system reports a write promptly
	rows := o.published.take(rowsPrunedByPublish)
	if len(rows) == 0 {
		return nil
	}
	_, err := tx.ExecContext(ctx, deletion(rows))
	return err
}

const insertRow = `INSERT INTO coney_outbox (name, body, exchange, headers, delay, at, unique_key, dedup, options)
	VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`

// Publish adds a row to the outbox in the app's transaction. If tx commits, m goes to the queue or stream with this
// name in the default vhost. If name is empty, the Exchange and Key of m route it instead.
//
// This function works with any SQLite driver, and in a process that has no broker. It does not check that the queue
// exists.
func Publish(ctx context.Context, tx *sql.Tx, name string, m message.Message) error {
	if name != "" {
		m.Exchange, m.Key = "", name
	}
	if m.Exchange == "" && m.Key == "" {
		return fault.Invalid("the message needs the name of a queue or a stream, or an exchange")
	}
	if err := core.CheckPublishable(&m); err != nil {
		return err
	}
	var at string
	if !m.At.IsZero() {
		at = m.At.UTC().Format(time.RFC3339Nano)
	}
	options, headers := encode(&m)
	delay := sql.NullInt64{Int64: m.Delay.Milliseconds(), Valid: m.Delay > 0}
	_, err := tx.ExecContext(ctx, insertRow,
		m.Key, m.Body, orNull(m.Exchange), orNull(headers), delay, orNull(at), orNull(m.Unique), orNull(m.DedupID), orNull(options))
	return err
}

// encode returns the columns options and headers.
func encode(m *message.Message) (options, headers string) {
	if m.Transient {
		m.Explicit |= message.Transient
	}
	options, headers = codec.Encode(m)
	if !m.Fields {
		return options, headers
	}
	open := []byte("{" + strings.TrimSuffix(strings.TrimPrefix(options, "{"), "}"))
	return string(strconv.AppendBool(jsonx.AppendName(open, "fields"), true)) + "}", headers
}

func orNull(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }
