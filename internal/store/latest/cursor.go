package latest

import (
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// rowsAtOnce is how many rows one step of a cursor looks at.
const rowsAtOnce = 256

// Cursor goes through the copies that match a filter, in the order of their keys and then of their origins.
type Cursor struct {
	// Done says that no copy is left.
	Done bool

	pattern route.Table[bool] // nil matches every key
	below   string            // no key from this one on matches, unless it is empty
	origin  string
	from    slotKey
	matches []bool
}

// NewCursor returns a cursor on the keys that match a topic pattern, from one origin. An empty pattern or origin
// chooses all. from is empty, or what [Cursor.Position] has returned.
func NewCursor(pattern, origin, from string) (*Cursor, error) {
	c := &Cursor{origin: origin}
	if from != "" {
		text, err := base64.RawURLEncoding.DecodeString(from)
		if err != nil || len(text) == 0 || len(text) <= int(text[0]) {
			return nil, fault.Invalid("option from: %.64q is not the next of an earlier page", from)
		}
		length := int(text[0])
		c.from = slotKey{key: string(text[1+length:]), origin: string(text[1 : 1+length])}
	}
	if pattern == "" {
		return c, nil
	}
	c.pattern = route.New[bool]("topic")
	words := strings.Split(pattern, ".")
	low, below := pattern, pattern+"\x00"
	if wild := slices.IndexFunc(words, func(word string) bool { return word == "*" || word == "#" }); wild == 0 {
		low, below = "", ""
	} else if wild > 0 {
		low = strings.Join(words[:wild], ".")
		below = low + string(rune('.'+1))
	}
	c.below = below
	if c.from.key < low {
		c.from = slotKey{key: low}
	}
	return c, c.pattern.Add(true, pattern, nil)
}

// Position returns where the cursor goes on, as text. An origin's name has at most 255 bytes.
func (c *Cursor) Position() string {
	return base64.RawURLEncoding.EncodeToString(slices.Concat([]byte{byte(len(c.from.origin))}, []byte(c.from.origin), []byte(c.from.key)))
}

func (c *Cursor) chooses(key slotKey) bool {
	if c.origin != "" && c.origin != key.origin {
		return false
	}
	if c.pattern != nil {
		c.matches = c.pattern.Match(c.matches[:0], key.key, nil)
	}
	return c.pattern == nil || len(c.matches) > 0
}

// copyRow is a row without its message.
type copyRow struct {
	slotKey
	id, size, offset         int64
	entryID                  string
	originOffset, originTime int64 // the offset is -1 if the entry has no origin
}

var (
	selectCopies = store.SQL("latest_entry.list", `SELECT routing_key, origin, key, length(body), entry_offset, entry_id, coalesce(origin_offset, -1), origin_time
		FROM latest_entry WHERE stream_id = ?+0 AND (routing_key, origin) >= (?, ?) ORDER BY routing_key, origin LIMIT ?+0`)
	readCopy = store.MessageQuery{
		Statement: store.SQL("latest_entry.read", `SELECT `+format.MessageColumns+`, 0, 0 FROM latest_entry WHERE key = ?`),
		Finish:    func(*store.MessageRow, int64, int64) {},
	}
)

// step offers take the matching rows among the next few. If take returns false, the cursor stays at that row.
func (t *Table) step(tx *store.Tx, c *Cursor, take func(*copyRow) bool) {
	t.save(tx)
	var row copyRow
	var rows []copyRow
	bytes, more := 0, false
	tx.Each(selectCopies, []any{&row.key, &row.origin, &row.id, &row.size, &row.offset, &row.entryID, &row.originOffset, &row.originTime}, func() bool {
		if c.below != "" && row.key >= c.below {
			return false
		}
		more = len(rows) == rowsAtOnce || bytes >= store.PageBytes
		if !more {
			rows, bytes = append(rows, row), bytes+len(row.key)
		}
		return !more
	}, t.stream, c.from.key, c.from.origin, rowsAtOnce+1)
	tx.Charge(0, bytes)
	for i := range rows {
		if c.chooses(rows[i].slotKey) && !take(&rows[i]) {
			c.from = rows[i].slotKey
			return
		}
	}
	c.from, c.Done = row.slotKey, !more
}

// Entry is the newest entry of a key and an origin.
type Entry struct {
	store.MessageRow
	Offset int64
	// Origin is nil if the entry has none.
	Origin *message.Origin
}

// Page collects entries until it has Count of them, or a page's worth of bytes.
type Page struct {
	Count   int
	Entries []Entry
	bytes   int
}

// IsFull reports whether the page takes no more entries.
func (p *Page) IsFull() bool { return len(p.Entries) >= p.Count || p.bytes >= store.PageBytes }

// Read moves a cursor on by a bounded step, and adds what it finds to a page. It skips damaged rows.
func (t *Table) Read(tx *store.Tx, c *Cursor, page *Page) {
	t.step(tx, c, func(row *copyRow) bool {
		if page.IsFull() {
			return false
		}
		found := tx.ReadMessages(nil, readCopy, "", row.id)
		if len(found) == 0 || found[0].Message == nil {
			return true
		}
		e := Entry{MessageRow: found[0], Offset: row.offset}
		e.ID, _ = message.ParseID(row.entryID) // a damaged id reads as zero
		if row.originOffset >= 0 {
			e.Origin = &message.Origin{Name: row.origin, Offset: row.originOffset, Time: time.UnixMilli(row.originTime)}
		}
		headers, _ := codec.Measure(e.Headers) // they have been stored
		page.Entries, page.bytes = append(page.Entries, e), page.bytes+e.Size+len(e.Key)+headers+len(e.Envelope)
		return true
	})
}

// Delete moves a cursor on by a bounded step, deletes the copies that it passes, and returns how many they were.
func (t *Table) Delete(tx *store.Tx, c *Cursor) (deleted int64) {
	t.step(tx, c, func(row *copyRow) bool {
		if deleted > 0 && tx.BatchFull() {
			return false
		}
		tx.Exec(deleteCopy, row.id)
		tx.Charge(1, int(row.size))
		deleted++
		return true
	})
	return deleted
}
