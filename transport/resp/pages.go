package resp

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// pagedReply holds the elements of an array that are too many to encode at once, and the output that must be sent after
// them.
type pagedReply struct {
	snapshot *paged.Snapshot // nil if there are no elements, only the output in after
	owed     int64           // elements that the header promised and that have not been encoded
	after    []byte
}

// source is a stream or a list, read in one direction.
type source interface {
	// page encodes up to limit elements from the leading end of a range, and returns their number as n.
	page(tx *store.Tx, into []byte, r paged.Range, limit int64) (out []byte, rest paged.Range, n int64)
	// span narrows a range to its first limit elements, and counts them.
	span(tx *store.Tx, r paged.Range, limit int64) (paged.Range, int64)
	open(budget *paged.Budget, r paged.Range, page paged.Page) *paged.Snapshot
}

// elements writes an array of the first limit elements of a range, and returns their number. Elements that do not fit
// in one page are sent after the command has ended.
func (c *connection) elements(from source, r paged.Range, limit int64) int64 {
	start := c.mark()
	var written, owed int64
	if r.Len() > 0 && !c.replyIsLarge() {
		*c.out, r, written = from.page(c.tx, *c.out, r, limit)
	}
	if r.Len() > 0 && written < limit {
		r, owed = from.span(c.tx, r, limit-written)
	}
	start.header('*', int(written+owed))
	if owed > 0 {
		p := &pagedReply{owed: owed}
		p.snapshot = from.open(&c.server.pagingBudget, r, func(tx *store.Tx, into []byte, r paged.Range) ([]byte, paged.Range) {
			into, r, n := from.page(tx, into, r, r.Len())
			p.owed -= n
			return into, r
		})
		p.snapshot.Unlimited = c.executing()
		c.addPage(p)
	}
	return written + owed
}

func (c *connection) addPage(p *pagedReply) {
	if c.draft.open {
		c.draft.sealed += len(*c.out)
	}
	c.pages, c.out = append(c.pages, p), &p.after
	c.Session.Pin()
}

// replyIsLarge reports whether so much output is waiting that further elements should be read only as they are sent.
func (c *connection) replyIsLarge() bool {
	return len(c.pages) > 0 || len(c.Staged)+len(c.draft.bytes) > 8<<20
}

// sendPages stages what the client has room for, and reports whether more is left.
func (c *connection) sendPages(tx *store.Tx) (more bool) {
	for sent := false; len(c.pages) > 0; {
		p := c.pages[0]
		switch {
		case p.snapshot != nil && p.snapshot.Lost():
			tx.Log.Warn("closed a connection whose long reply was overtaken by deletions", "peer", c.Session.Address)
			c.quitting = true
			return false
		case p.snapshot == nil || !p.snapshot.More():
			for range p.owed { // a null for each damaged row that the header counted
				c.Staged = append(c.Staged, c.choose("*-1\r\n", "_\r\n")...)
			}
			c.AppendBody(p.after)
			c.closePage()
		case c.Congested() || sent && tx.BatchFull():
			return true
		default:
			c.Staged, sent = p.snapshot.Next(tx, c.Staged), true
		}
	}
	return false
}

func (c *connection) closePage() {
	if s := c.pages[0].snapshot; s != nil {
		s.Close()
	}
	c.Session.Unpin()
	c.pages = c.pages[1:]
	if len(c.pages) == 0 {
		c.pages, c.out = nil, &c.Staged
		if c.draft.open {
			c.out = &c.draft.bytes
		}
	}
}

func (c *connection) closePages() {
	for len(c.pages) > 0 {
		c.closePage()
	}
}
