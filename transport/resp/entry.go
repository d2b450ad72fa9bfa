package resp

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// pageEntries is the most entries that one read returns.
const pageEntries = 1024

// newEntry returns the message for the fields of an XADD.
func newEntry(key string, fields []string) message.Message {
	if len(fields) == 2 && fields[0] == "body" {
		return message.Message{Key: key, Body: bytesOf(fields[1])}
	}
	return message.Message{Key: key, Body: codec.EncodeFields(fields), Fields: true}
}

func appendEntry(b []byte, r *store.MessageRow, key string) []byte {
	return appendFields(appendID(append(b, "*2\r\n"...), r.ID), r.Message, key)
}

// appendFields is the reverse of newEntry. It also encodes messages that other protocols have put in the stream named
// key.
func appendFields(b []byte, m *message.Message, key string) []byte {
	start, n := len(b), 0
	b = append(b, "*2\r\n"...) // a placeholder for the array header, which is corrected below
	field := func(name, value string) {
		b, n = appendBulk(appendBulk(b, name), value), n+2
	}
	if m.Fields {
		for name, value := range codec.Fields(textOf(m.Body)) {
			field(name, value)
		}
	}
	if n == 0 {
		field("body", textOf(m.Body))
		if m.Key != "" && (m.Exchange != "" || m.Key != key) {
			field("routing_key", m.Key)
		}
		if len(m.Headers) > 0 {
			headers, _ := codec.EncodeTable(m.Headers)
			field("headers", headers)
		}
	}
	if n < 10 {
		b[start+1] = byte('0' + n)
		return b
	}
	return slices.Replace(b, start, start+4, appendHeader(nil, '*', int64(n))...)
}

// entries is a stream as a [source].
type entries struct {
	*core.Destination
	backward bool
}

func (s entries) page(tx *store.Tx, into []byte, r paged.Range, limit int64) ([]byte, paged.Range, int64) {
	var found []store.MessageRow
	n := int(min(limit, pageEntries))
	if s.backward {
		found, r.To = s.Stream.ReadBack(tx, r.From, r.To, n)
	} else {
		found, r.From = s.Stream.Read(tx, r.From, r.To, n)
	}
	for i := range found {
		into = appendEntry(into, &found[i], s.Name())
	}
	return into, r, int64(len(found))
}

func (s entries) span(tx *store.Tx, r paged.Range, limit int64) (paged.Range, int64) {
	return s.Stream.Span(tx, r, limit, s.backward)
}

func (s entries) open(budget *paged.Budget, r paged.Range, page paged.Page) *paged.Snapshot {
	return s.Stream.Snapshots.Open(budget, r, s.backward, page)
}

// unlimited converts a count in which 0 or less means all into a limit.
func unlimited(count int64) int64 {
	if count <= 0 {
		return math.MaxInt64
	}
	return count
}
