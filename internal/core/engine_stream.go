package core

import (
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// streamEngine is the engine of a stream.
type streamEngine struct{ d *Destination }

func (e streamEngine) admit(_ *store.Tx, m *message.Message, earlier queue.Admitted) error {
	if m.Delay > 0 { // it gets its offset when it is due
		return nil
	}
	return e.d.Stream.Admit(earlier.Count + 1)
}

func (e streamEngine) add(tx *store.Tx, m *message.Message, _ queue.Past, origin *store.Origin) place {
	id := e.d.Stream.NextID(tx)
	return place{e.d.Stream.Append(tx, m, id, origin), id}
}

func (e streamEngine) subscribe(tx *store.Tx, c *Consumer) error {
	o := &c.options
	if o.Exclusive || o.Priority != 0 || o.RetryDelay != 0 {
		return fault.New(message.ErrWrongType, "%q is a stream, and exclusive, priority and retry-delay are for queues", e.d.name)
	}
	if err := e.roomForReader(tx, c); err != nil {
		return err
	}
	c.reader = &stream.Reader{
		Sink: sink{c}, From: o.From, Name: o.Consumer, Group: o.Group, Claim: o.Claim.Milliseconds(),
		AutoAck: !c.tracksAcks(), Drain: o.Drain,
	}
	if len(o.Filter) > 0 {
		wanted := slices.Sorted(slices.Values(o.Filter))
		c.reader.Filter = func(m *message.Message) bool {
			v, has := m.Headers.Get(codec.FilterHeader)
			if !has {
				return o.Unfiltered
			}
			_, isWanted := slices.BinarySearch(wanted, v.String())
			return isWanted
		}
	}
	if err := e.d.Stream.Subscribe(tx, c.reader); err != nil {
		return err
	}
	c.Start = c.reader.NextOffset(tx)
	return nil
}

// roomForReader checks that there is room for the row of a consumer that has a name, or is a member of a group.
func (e streamEngine) roomForReader(tx *store.Tx, c *Consumer) error {
	o := &c.options
	if g := e.d.Stream.Group(o.Group); g != nil && o.Group != "" {
		return g.CheckRoomToJoin(tx, o.Consumer)
	} else if o.Consumer == "" && o.Group == "" {
		return nil
	}
	return c.channel.session.roomForOffset(tx, e.d, o.Consumer)
}

func (e streamEngine) browse(tx *store.Tx, from, until stream.Position, count int) (Page, error) {
	s, page := e.d.Stream, Page{From: e.d}
	end := min(s.Resolve(tx, until), s.Resolve(tx, stream.Next()))
	page.Rows, page.Next = s.Read(tx, min(s.Resolve(tx, from), end), end, count)
	if page.Next >= end {
		page.Next = -1
	}
	return page, nil
}

func (e streamEngine) counts() DestinationCounts {
	info := e.d.StreamInfo()
	return DestinationCounts{Ready: info.Length, Bytes: info.Bytes, Delayed: info.Delayed}
}

func (e streamEngine) traffic() *store.Traffic { return &e.d.Stream.Traffic }

func (e streamEngine) definition() QueueDefinition {
	return QueueDefinition{Stream: e.d.Stream.Info().Declared}
}

func (streamEngine) policyKind() string { return ApplyToStreams }

func (e streamEngine) applyPolicy(tx *store.Tx, p *policy) {
	e.d.Stream.SetPolicy(tx, p.Name, p.forStream())
}

// start connects a new or loaded stream to its vhost.
func (e streamEngine) start(tx *store.Tx) {
	d := e.d
	d.Stream.Changed, d.Stream.Woken = d.changed, d.wake
	if d.Stream.Records() {
		d.vhost.recorders = append(d.vhost.recorders, d)
	}
	d.startKey(tx)
}

func (e streamEngine) thaw(tx *store.Tx) {
	e.d.armExpiry(tx)
	e.d.Stream.Thaw(tx)
}

func (e streamEngine) stop(tx *store.Tx) {
	d := e.d
	d.stopKey(tx)
	d.vhost.recorders = without(d.vhost.recorders, d)
	d.Stream.Changed, d.Stream.Woken = func(*store.Tx) {}, func(*store.Tx) {} // another key may take the stream's name
}

func (e streamEngine) erase(tx *store.Tx) { e.d.Stream.Delete(tx) }

// PurgeStream drops a stream's entries as XTRIM would, and returns how many there were. Offsets go on rising.
func (s *Session) PurgeStream(tx *store.Tx, name string) (int64, error) {
	d, err := s.streamKey(tx, name, Write)
	if err != nil {
		return 0, err
	}
	return d.Stream.Purge(tx), nil
}
