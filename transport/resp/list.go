package resp

import (
	"math"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/queue"
)

// list returns the list with this name, or nil.
func (c *connection) list(name string, access core.Access) (*queue.List, error) {
	d, err := c.Session.Key(c.tx, name, core.ListKind, access)
	if d == nil {
		return nil, err
	}
	return d.List, nil
}

func (c *connection) llen(args []string) error {
	switch l, err := c.list(args[0], core.Look); {
	case err != nil:
		return err
	case l == nil:
		c.int(0)
	default:
		c.int(l.Len())
	}
	return nil
}

// value writes an item's value, or null if the item is damaged.
func (c *connection) value(body []byte) {
	if body == nil {
		c.null()
	} else {
		c.bulk(textOf(body))
	}
}

// parseIndex reads an index, which counts from the right if it is negative, and reports whether it is within the list.
func parseIndex(l *queue.List, text string) (index int64, inRange bool, err error) {
	index, err = integer(text)
	if index < 0 {
		index += l.Len()
	}
	return index, index >= 0 && index < l.Len(), err
}

func (c *connection) lindex(args []string) error {
	l, err := c.list(args[0], core.Read)
	var body []byte
	if l != nil {
		var index int64
		var inRange bool
		index, inRange, err = parseIndex(l, args[1])
		if inRange && err == nil {
			for _, item := range l.Read(c.tx, paged.Range{From: index, To: index + 1}) {
				body = item.Body
			}
		}
	}
	if err == nil {
		c.value(body)
	}
	return err
}

// listRange reads "key start stop". The list is nil if the key does not exist.
func (c *connection) listRange(args []string, access core.Access) (l *queue.List, r paged.Range, err error) {
	start, err := integer(args[1])
	if err != nil {
		return nil, r, err
	}
	stop, err := integer(args[2])
	if err != nil {
		return nil, r, err
	}
	l, err = c.list(args[0], access)
	if l == nil {
		return nil, r, err
	}
	if start < 0 {
		start += l.Len()
	}
	if stop < 0 {
		stop += l.Len()
	}
	return l, paged.Range{From: min(max(start, 0), l.Len()), To: max(min(stop, l.Len()-1)+1, 0)}, nil
}

func (c *connection) lrange(args []string) error {
	l, r, err := c.listRange(args, core.Read)
	if err == nil {
		c.elements(items{l}, r, math.MaxInt64)
	}
	return err
}

// items is a list as a [source].
type items struct{ *queue.List }

func (l items) page(tx *store.Tx, into []byte, r paged.Range, _ int64) ([]byte, paged.Range, int64) {
	found, n := l.Read(tx, r), int64(0)
	for _, item := range found {
		if item.Body != nil {
			into, n = appendBulk(into, textOf(item.Body)), n+1
		}
	}
	r.From += int64(len(found))
	if tx.Failed() {
		r.From = r.To
	}
	return into, r, n
}

func (l items) span(_ *store.Tx, r paged.Range, _ int64) (paged.Range, int64) {
	return r, r.Len()
}

func (l items) open(budget *paged.Budget, r paged.Range, page paged.Page) *paged.Snapshot {
	return l.Snapshots.Open(budget, r, false, page)
}

func (c *connection) ltrim(args []string) error {
	l, keep, err := c.listRange(args, core.Write)
	if err != nil {
		return err
	}
	if l != nil {
		l.Trim(c.tx, keep)
	}
	c.ok()
	return nil
}
