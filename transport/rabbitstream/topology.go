package rabbitstream

import (
	"errors"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

func parseCreate(d *decoder) command {
	r, name, arguments := d.request(keyCreate), d.text(), d.properties()
	return func(c *connection, tx *store.Tx) error {
		definition, err := rabbit.StreamDefinition(name, c.Session.Vhost(), arguments)
		if err == nil {
			err = c.Session.CreateStream(tx, definition)
		}
		if errors.Is(err, message.ErrWrongType) {
			err = preconditionFailed.because("%v", err)
		}
		return c.finish(c.respond(tx, r, err))
	}
}

func parseDelete(d *decoder) command {
	r, name := d.request(keyDelete), d.text()
	return func(c *connection, tx *store.Tx) error {
		_, err := c.Session.Delete(tx, core.StreamKind, name, core.DeleteOptions{})
		return c.finish(c.respond(tx, r, err))
	}
}

// parseMetadata reads the question of where streams are. Every node of a cluster serves every stream, so the answer is
// always the client's own node, with no replicas.
func parseMetadata(d *decoder) command {
	r, names := d.request(keyMetadata), d.texts()
	return func(c *connection, tx *store.Tx) error {
		const thisNode, noNode = 0, 0xffff
		frame := c.begin(r.key | responseBit).uint32(r.correlation)
		frame = frame.count(1).uint16(thisNode).text(c.host).uint32(uint32(c.port)).count(len(names))
		for _, name := range names {
			_, err := c.Session.Stream(name)
			leader := uint16(thisNode)
			if err != nil {
				leader = noNode
			}
			frame = frame.text(name).code(codeOf(err)).uint16(leader).count(0)
		}
		tx.Charge(len(names), 0)
		return c.finish(frame)
	}
}

// parseStreamStats reads a question about chunks, which are made only as they are sent. The answer treats each entry as
// a chunk.
func parseStreamStats(d *decoder) command {
	r, name := d.request(keyStreamStats), d.text()
	return func(c *connection, tx *store.Tx) error {
		oldest, newest, err := c.Session.StreamBounds(tx, name)
		if err != nil {
			return c.finish(c.respond(tx, r, err).count(0))
		}
		return c.finish(c.respond(tx, r, nil).count(3).
			text("first_chunk_id").uint64(uint64(oldest)).
			text("last_chunk_id").uint64(uint64(newest)).
			text("committed_chunk_id").uint64(uint64(newest)))
	}
}

func parseCreateSuperStream(d *decoder) command {
	r, name, streams, keys, arguments := d.request(keyCreateSuperStream), d.text(), d.texts(), d.texts(), d.properties()
	return func(c *connection, tx *store.Tx) error {
		return c.finish(c.respond(tx, r, c.createSuperStream(tx, name, streams, keys, arguments)))
	}
}

func (c *connection) createSuperStream(tx *store.Tx, name string, streams, keys []string, arguments message.Table) (err error) {
	if len(streams) != len(keys) {
		return preconditionFailed.because("a super stream cannot have %d partitions and %d binding keys", len(streams), len(keys))
	}
	var definition core.SuperStreamDefinition
	if definition.QueueDefinition, err = rabbit.StreamDefinition(name, c.Session.Vhost(), arguments); err != nil {
		return err
	}
	for i, stream := range streams {
		definition.Partitions = append(definition.Partitions, core.Partition{Stream: stream, Key: keys[i]})
	}
	return c.Session.CreateSuperStream(tx, definition)
}

func parseDeleteSuperStream(d *decoder) command {
	r, name := d.request(keyDeleteSuperStream), d.text()
	return func(c *connection, tx *store.Tx) error {
		_, err := c.Session.DeleteSuperStream(tx, name, core.DeleteOptions{})
		return c.finish(c.respond(tx, r, err))
	}
}

func parsePartitions(d *decoder) command {
	r, name := d.request(keyPartitions), d.text()
	return func(c *connection, tx *store.Tx) error {
		partitions, err := c.Session.Partitions(name)
		frame := c.respond(tx, r, err).count(len(partitions))
		for _, p := range partitions {
			frame = frame.text(p.Stream)
		}
		return c.finish(frame)
	}
}

func parseRoute(d *decoder) command {
	r, routingKey, name := d.request(keyRoute), d.text(), d.text()
	return func(c *connection, tx *store.Tx) error {
		streams, err := c.Session.PartitionsFor(name, routingKey)
		return c.finish(c.respond(tx, r, err).texts(streams...))
	}
}
