package resp

// Staged output is sent at every commit, but a long command must not send a part of its reply. So a command that may
// become long writes its reply to a draft. A long reply is kept in pieces, so that it is never copied as it grows.

const (
	pieceBytes = 256 << 10
	// spareBytes is the largest buffer that is kept for the next draft.
	spareBytes = 1 << 20
)

// draft is the start of a reply that is not staged yet. Any further pieces are in connection.pages.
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

// sealReply starts a new piece of the draft if the current piece is large. Earlier marks stay valid for inserting a
// header.
func (c *connection) sealReply() {
	if len(*c.out) >= pieceBytes {
		c.addPage(&pagedReply{})
	}
}

// replyBytes returns a count that grows as a command writes its reply. Only the difference between two calls is
// meaningful.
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
	c.draft = (draft{})
	if len(c.pages) == 0 {
		c.out = &c.Staged
	}
}
