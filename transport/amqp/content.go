package amqp

import (
	"github.com/coney/coney/message"
)

// A connection's unfinished messages may together hold the size of the largest message plus spareContentBytes.
const spareContentBytes = 64 << 20

// content is a published message whose frames have not all arrived.
type content struct {
	command   // its message is nil while this content is unused
	hasHeader bool
	missing   uint64 // bytes of the body that have not arrived
	held      int    // bytes of memory
}

// assembler keeps the unfinished messages. A client may interleave the frames of different channels, but few do, so the
// first message needs no map entry.
type assembler struct {
	first  content
	others map[uint16]*content
	held   int

	lastExchange, lastKey string
}

func (a *assembler) contentOn(channel uint16) *content {
	if a.first.message != nil && a.first.channel == channel {
		return &a.first
	}
	return a.others[channel]
}

func (p *parser) startContent(c *command, d *decoder) error {
	d.take(2)
	c.message = &message.Message{Exchange: d.repeatedText(&p.lastExchange), Key: d.repeatedText(&p.lastKey)}
	c.bits = bits(d.uint8())
	if err := d.finish(); err != nil {
		return err
	}
	if p.first.message == nil {
		p.first.command = *c
		return nil
	}
	if p.others == nil {
		p.others = map[uint16]*content{}
	}
	p.others[c.channel] = &content{command: *c}
	return nil
}

func (p *parser) contentHeader(channel uint16, payload []byte) error {
	c := p.contentOn(channel)
	if c == nil {
		return unexpectedFrame.because("expected a method on channel %d, not a content header", channel)
	}
	p.failedMethod = basicPublish
	d := decoder{frame: payload}
	if class := d.uint16(); c.hasHeader || d.err == nil && class != classBasic {
		return unexpectedFrame.because("a content header of class %d is out of place", class)
	}
	d.take(2)
	c.hasHeader, c.missing = true, d.uint64()
	problem := d.properties(c.message)
	if err := d.finish(); err != nil {
		return err
	}
	if problem == nil {
		problem = p.checkSize(int64(min(c.missing, 1<<62)))
	}
	if problem != nil {
		// The error is sent at once. Any body frames that still arrive are counted and dropped.
		c.fields = &fields{problem: problem}
		p.push(c.command, len(payload)+d.values*valueBytes)
	}
	return p.frameDone(c, len(payload)+d.values*valueBytes)
}

func (p *parser) contentBody(channel uint16, payload []byte) error {
	c := p.contentOn(channel)
	if c == nil {
		return unexpectedFrame.because("expected a method on channel %d, not a content body", channel)
	}
	p.failedMethod = basicPublish
	switch {
	case !c.hasHeader:
		return unexpectedFrame.because("expected a content header, not a content body")
	case uint64(len(payload)) > c.missing:
		return frameError.because("a body is longer than its content header says")
	}
	c.missing -= uint64(len(payload))
	if c.fields != nil {
		return p.frameDone(c, 0)
	}
	m := c.message
	before := cap(m.Body)
	// A body of one frame is left to append, which does not clear the memory first.
	if size := len(m.Body) + len(payload); size > before && (before > 0 || c.missing > 0) {
		m.Body = append(make([]byte, 0, size+int(min(c.missing, 3*uint64(size)))), m.Body...)
	}
	m.Body = append(m.Body, payload...)
	return p.frameDone(c, cap(m.Body)-before)
}

// frameDone counts the memory that a frame took, and pushes the publish if the frame was its last.
func (p *parser) frameDone(c *content, bytes int) error {
	c.held += bytes
	p.held += bytes
	if c.missing > 0 {
		if p.held > p.maxBody+spareContentBytes {
			return resourceError.because("unfinished messages take more than %d bytes", p.maxBody+spareContentBytes)
		}
		return nil
	}
	p.held -= c.held
	if c.fields == nil {
		p.push(c.command, c.held)
	}
	if c != &p.first {
		delete(p.others, c.channel)
	}
	*c = content{}
	return nil
}
