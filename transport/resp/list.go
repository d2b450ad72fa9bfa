package resp

import (
	"math"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/queue"
)

// list finds a list, or returns nil.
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

// value writes an item's value, or null for a damaged one.
func (c *connection) value(body []byte) {
	if body == nil {
		c.null()
	} else {
		c.bulk(textOf(body))
	}
}

// parseIndex reads an index that may count from the right, and reports whether the list has it.
func parseIndex(l *queue.List, text string) (index int64, inRange bool, err error) {
	if index, err = integer(text); index < 0 {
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
		if index, inRange, err = parseIndex(l, args[1]); inRange && err == nil {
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

// listRange reads "key start stop". The list is nil if there is none.
func (c *connection) listRange(args []string, access core.Access) (l *queue.List, r paged.Range, err error) {
	start, err := integer(args[1])
	if err != nil {
		return nil, r, err
	}
	stop, err := integer(args[2])
	if err != nil {
		return nil, r, err
	}
	if l, err = c.list(args[0], access); l == nil {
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

// items is a list as a source of elements.
type items struct{ *queue.List }

func (l items) page(tx *store.Tx, into []byte, r paged.Range, _ int64) ([]byte, paged.Range, int64) {
	found, n := l.Read(tx, r), int64(0)
	for _, item := range found {
		if item.Body != nil {
			into, n = appendBulk(into, textOf(item.Body)), n+1
		}
	}
	if r.From += int64(len(found)); tx.Failed() {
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
