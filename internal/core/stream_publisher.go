package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// StreamProtocol is the [Peer.Protocol] of a client of RabbitMQ's stream protocol.
const StreamProtocol = "rabbit-stream"

// StreamPublisher appends directly to one stream, as a publisher of RabbitMQ's stream protocol does. No exchange is
// involved, so headers such as CC and x-delay are stored and have no effect.
type StreamPublisher struct {
	options StreamPublisherOptions
	session *Session
	to      *Destination

	confirmed, refused int64
}

// StreamPublisherOptions describe a new [StreamPublisher].
type StreamPublisherOptions struct {
	// ID is the client's number for the publisher. Only listings use it.
	ID int
	// Name, unless it is empty, makes the stream drop a batch whose id is not above all earlier ids of that name.
	Name string
	// Ended is called when the broker closes the publisher: its stream is gone, or its user has lost the right to write.
	Ended func(tx *store.Tx)
}

// StreamBatch is the messages that a publisher has sent under one id. They are stored together or not at all.
type StreamBatch struct {
	ID uint64
	// Messages are kept by the broker, so the caller must not change them afterwards.
	Messages []message.Message
	// Refused is why the batch is not stored. It may be set before the call of Append, which then only counts the batch.
	Refused error

	rows, bytesEach int // what storing the batch writes
}

// OpenStreamPublisher adds a publisher to the session.
func (s *Session) OpenStreamPublisher(stream string, options StreamPublisherOptions) (*StreamPublisher, error) {
	d, err := s.find(auth.MayWrite, StreamKind, stream)
	if err != nil {
		return nil, err
	}
	if err := codec.CheckName("publisher", cmp.Or(options.Name, "unnamed")); err != nil {
		return nil, err
	}
	isSame := func(other *StreamPublisher) bool { return other.to == d && other.options.Name == options.Name }
	if options.Name != "" && slices.ContainsFunc(s.streamPublishers, isSame) {
		return nil, fault.New(message.ErrConflict, "the connection has a publisher named %q on stream %q already", options.Name, stream)
	}
	p := &StreamPublisher{options: options, session: s, to: d}
	if d.publishers == nil {
		d.publishers = map[*StreamPublisher]struct{}{}
	}
	s.streamPublishers, d.publishers[p] = append(s.streamPublishers, p), struct{}{}
	return p, nil
}

// Close removes the publisher. The stream still remembers its sequence.
func (p *StreamPublisher) Close() {
	p.session.streamPublishers = without(p.session.streamPublishers, p)
	delete(p.to.publishers, p)
}

func (p *StreamPublisher) end(tx *store.Tx) {
	if _, isOpen := p.to.publishers[p]; isOpen { // the end of another publisher may have closed it
		p.Close()
		p.options.Ended(tx)
	}
}

func (p *StreamPublisher) permitted() error { return p.session.Permit(auth.MayWrite, p.to.name) }

// Append stores batches in order, and sets Refused in those that it cannot store. A duplicate counts as stored. If the
// file is full, Append stops, and returns the batches that are left with an error that wraps [message.ErrNoSpace].
// The caller must then wait for room, and append the remaining batches before any others. Once a later id is stored,
// the remaining batches would count as duplicates.
func (p *StreamPublisher) Append(tx *store.Tx, batches []StreamBatch) (left []StreamBatch, err error) {
	denied := p.permitted()
	for i := range batches {
		b := &batches[i]
		// The checks come before the test for a duplicate, so that a batch which was refused is never confirmed later.
		if b.Refused = cmp.Or(denied, b.Refused); b.Refused == nil {
			b.Refused = p.check(tx, b)
		}
		if b.Refused != nil {
			p.refused++
			continue
		}
		if err := p.store(tx, b); err != nil {
			return batches[i:], err
		}
		p.confirmed++
	}
	return nil, nil
}

// check says why a batch can never be stored, and otherwise notes its size.
func (p *StreamPublisher) check(tx *store.Tx, b *StreamBatch) error {
	bytes := 0
	for i := range b.Messages {
		m := &b.Messages[i]
		m.Key = p.to.name
		if err := p.session.broker.checkStorable(m); err != nil {
			return err
		}
		bytes += storedSize(m)
	}
	b.rows, b.bytesEach = p.session.rowsInKey(p.to.name, len(b.Messages), bytes)
	return cmp.Or(tx.CheckFitsEmptyFile(b.rows, b.bytesEach), p.to.Stream.Admit(int64(len(b.Messages))))
}

// store appends a batch that has been checked, unless it is a duplicate.
func (p *StreamPublisher) store(tx *store.Tx, b *StreamBatch) error {
	s, d, name := p.session, p.to, p.options.Name
	if name != "" {
		if last, found := d.Stream.Sequence(tx, name); found && b.ID <= last {
			return nil
		}
	}
	if err := tx.Room(b.rows, b.bytesEach); err != nil {
		return err
	}
	for i := range b.Messages {
		m := &b.Messages[i]
		d.Stream.Append(tx, m, d.Stream.NextID(tx), s.ownOrigin(tx, d))
		s.countPublished(tx, true)
		d.vhost.record(tx, m, d)
	}
	if name != "" {
		d.Stream.SetSequence(tx, name, b.ID)
	}
	return nil
}

// PublisherSequence returns the highest id that a named publisher has stored in a stream, or 0.
func (s *Session) PublisherSequence(tx *store.Tx, stream, publisher string) (uint64, error) {
	d, err := s.find(auth.MayRead, StreamKind, stream)
	if err != nil {
		return 0, err
	}
	id, _ := d.Stream.Sequence(tx, publisher)
	return id, nil
}
