package resp

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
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

// entryFormat says how a command shows a stream's entries.
type entryFormat struct {
	*core.Destination
	// withOrigin is the option WITHORIGIN, which adds an entry's origin to its fields. Without the option, a reader gets
	// exactly the fields that were added, whatever their names.
	withOrigin bool
}

// origin returns the origin to show for an entry, or nil.
func (f entryFormat) origin(tx *store.Tx, r *store.MessageRow) *message.Origin {
	if !f.withOrigin {
		return nil
	}
	return f.Origin(tx, r)
}

// appendEntry appends an entry's id and fields. origin may be nil.
func (f entryFormat) appendEntry(b []byte, r *store.MessageRow, origin *message.Origin) []byte {
	return f.appendFields(appendID(append(b, "*2\r\n"...), r.ID), r.Message, origin)
}

// appendFields is the reverse of newEntry. It also encodes messages that other protocols have put in the stream.
func (f entryFormat) appendFields(b []byte, m *message.Message, origin *message.Origin) []byte {
	start, n := len(b), 0
	b = append(b, "*2\r\n"...) // a placeholder for the array header, which is corrected below
	field := func(name, value string) {
		b, n = appendBulk(appendBulk(b, name), value), n+2
	}
	codec.EachEntryField(m, textOf(m.Body), f.Name(), func(name, value string) {
		if !f.withOrigin || !core.IsOriginField(name) {
			field(name, value)
		}
	})
	if origin != nil {
		field(core.OriginField, origin.Name)
		field(core.OriginOffsetField, strconv.FormatInt(origin.Offset, 10))
		field(core.OriginTimeField, strconv.FormatInt(origin.Time.UnixMilli(), 10))
	}
	if n < 10 {
		b[start+1] = byte('0' + n)
		return b
	}
	return slices.Replace(b, start, start+4, appendHeader(nil, '*', int64(n))...)
}

// entries is a stream as a [source].
type entries struct {
	entryFormat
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
	origins := s.originsOf(tx, found)
	for i := range found {
		var origin *message.Origin
		if o, ok := origins[stream.Offset(&found[i])]; ok {
			origin = &message.Origin{Name: o.Name, Offset: o.Offset, Time: time.UnixMilli(o.Time)}
		}
		into = s.appendEntry(into, &found[i], origin)
	}
	return into, r, int64(len(found))
}

// originsOf returns the origins to show for a page, by offset. It takes one query in either direction, where
// [core.Destination.Origin] only reads ahead.
func (s entries) originsOf(tx *store.Tx, page []store.MessageRow) map[int64]store.Origin {
	if !s.withOrigin || len(page) == 0 {
		return nil
	}
	first, last := stream.Offset(&page[0]), stream.Offset(&page[len(page)-1])
	return s.Stream.Origins(tx, min(first, last), max(first, last))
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
