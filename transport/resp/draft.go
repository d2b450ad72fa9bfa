package resp

// A command that may become long writes its reply to a draft, since what is staged leaves with each
// commit. A long reply is kept in pieces, so that it is never copied as it grows.

const (
	pieceBytes = 256 << 10
	// spareBytes is the largest buffer that is kept for the next draft.
	spareBytes = 1 << 20
)

// draft is the start of a reply. The rest, if any, is in the connection's pages.
type draft struct {
	open   bool
	bytes  []byte
	sealed int // bytes in the pieces before the one that is being written
}

func (c *connection) openDraft() {
	c.draft, c.server.spare = draft{open: true, bytes: c.server.spare}, nil
	c.out = &c.draft.bytes
	c.start = c.mark()
}

// sealReply starts another piece of the draft if the last is large. Marks stay valid for inserting a header.
func (c *connection) sealReply() {
	if len(*c.out) >= pieceBytes {
		c.addPage(&pagedReply{})
	}
}

// replyBytes grows by what a command writes. Only the difference between two calls has a meaning.
func (c *connection) replyBytes() int { return c.draft.sealed + len(*c.out) }

// closeDraft stages the draft.
func (c *connection) closeDraft() {
	if !c.draft.open {
		return
	}
	if bytes := c.draft.bytes; cap(bytes) > spareBytes {
		c.AppendBody(bytes)
	} else {
		c.Staged, c.server.spare = append(c.Staged, bytes...), bytes[:0]
	}
	if c.draft = (draft{}); len(c.pages) == 0 {
		c.out = &c.Staged
	}
}
