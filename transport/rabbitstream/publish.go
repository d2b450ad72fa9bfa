package rabbitstream

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

type publisher struct {
	*core.StreamPublisher
	stream string
}

func parseDeclarePublisher(d *decoder) command {
	r, id, name, stream := d.request(keyDeclarePublisher), d.uint8(), d.text(), d.text()
	return func(c *connection, tx *store.Tx) error {
		return c.finish(c.respond(tx, r, c.declarePublisher(id, name, stream)))
	}
}

func (c *connection) declarePublisher(id uint8, name, stream string) error {
	if c.publishers[id] != nil {
		return preconditionFailed.because("publisher id %d is in use", id)
	}
	p, err := c.Session.OpenStreamPublisher(stream, core.StreamPublisherOptions{
		ID: int(id), Name: name, Ended: func(tx *store.Tx) { c.streamGone(tx, stream) },
	})
	if err == nil {
		c.publishers[id] = &publisher{p, stream}
	}
	return err
}

func noPublisher(id uint8) error { return noSuchPublisher.because("no publisher has the id %d", id) }

func parseDeletePublisher(d *decoder) command {
	r, id := d.request(keyDeletePublisher), d.uint8()
	return func(c *connection, tx *store.Tx) error {
		p := c.publishers[id]
		if p == nil {
			return c.finish(c.respond(tx, r, noPublisher(id)))
		}
		p.Close()
		delete(c.publishers, id)
		return c.finish(c.respond(tx, r, nil))
	}
}

func parseQuerySequence(d *decoder) command {
	r, name, stream := d.request(keyQuerySequence), d.text(), d.text()
	return func(c *connection, tx *store.Tx) error {
		sequence, err := c.Session.PublisherSequence(tx, stream, name)
		return c.finish(c.respond(tx, r, err).uint64(sequence))
	}
}

// publish returns the command that stores and answers some batches of a Publish frame. While the file is full, the
// command waits, and the connection with it.
func publish(id uint8, batches []core.StreamBatch) command {
	return func(c *connection, tx *store.Tx) error {
		p := c.publishers[id]
		if p == nil {
			unknown := noPublisher(id)
			for i := range batches {
				batches[i].Refused = unknown
			}
			c.answer(tx, id, batches)
			return nil
		}
		left, full := p.Append(tx, batches)
		c.answer(tx, id, batches[:len(batches)-len(left)])
		if batches = left; full != nil {
			c.warn(tx, "a stream client waits for room", full)
			return core.ErrBlocked
		}
		return nil
	}
}

// answer stages a confirm for each batch that was stored, and an error for each that was refused, in their order.
func (c *connection) answer(tx *store.Tx, id uint8, batches []core.StreamBatch) {
	for len(batches) > 0 {
		stored, count := batches[0].Refused == nil, 1
		for count < len(batches) && stored == (batches[count].Refused == nil) {
			count++
		}
		k := keyPublishConfirm
		if !stored {
			k = keyPublishError
			c.explain(tx, batches[0].Refused)
		}
		frame := c.begin(k).uint8(id).count(count)
		for _, b := range batches[:count] {
			if frame = frame.uint64(b.ID); !stored {
				frame = frame.code(codeOf(b.Refused))
			}
		}
		c.stage(frame)
		batches = batches[count:]
	}
}
