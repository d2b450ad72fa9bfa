package core

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Put says where to publish a message that has been published before: one that is replayed, merged,
// imported or forwarded.
type Put struct {
	// Name is a queue or a stream, which stores the message unchanged, with its exchange and key. If Route is set, Name
	// is an exchange instead, and it is no error if the message has no route from there.
	Name  string
	Route bool
	// Origin makes the queue, stream or exchange drop the message if it has received the message before. It may be nil.
	Origin *store.Origin
	// Age is how much of its TTL the message has used up elsewhere.
	Age time.Duration
	// FromQueue says that the other broker gives the message up once it is confirmed.
	FromQueue bool

	isEcho bool // the message has come back, so only its origin is noted
}

// CheckPut says why no broker would accept a message from an origin of this name, or returns nil. It does not check the
// size of the body, and it may be called off the loop.
func CheckPut(m *message.Message, origin string) error {
	return cmp.Or(CheckStorable(m), checkShort("origin", origin))
}

// planPut is plan for a publication with a Put.
func (s *Session) planPut(tx *store.Tx, into *plan, p Publication, admitted map[*Destination]queue.Admitted) error {
	m, put := p.Message, p.Put
	if o := put.Origin; o != nil && (o.Stream == "" || len(o.Stream) > codec.MaxShortText || o.Offset < 0 || put.Route && put.Name == "") {
		return fault.Invalid("an origin needs a stream of 1 to %d bytes, an offset from 0, and a queue, stream or named exchange to go to", codec.MaxShortText)
	}
	into.copied = put.Origin != nil && s.sendsCopies(admitted != nil)
	if put.Origin != nil && !into.copied {
		m = into.arrive(m, put)
	}
	into.message, into.origin = m, put.Origin
	if put.Age > 0 && codec.HasTTL(m) {
		into.past.Joined = tx.Now() - put.Age.Milliseconds()
		into.expired = put.Age > m.TTL
	}
	if put.Route {
		return s.planRoutedPut(tx, into, put, admitted)
	}
	d, err := s.destination(auth.MayWrite, put.Name)
	if err != nil {
		return err
	}
	if err := s.checkPut(m, put); err != nil {
		return err
	}
	if m, err = resolveTime(tx, m); err != nil {
		return err
	}
	into.message, into.receipt.Routed = m, true
	if d.Queue != nil {
		into.vhost = d.vhost // a stream keeps the message itself, so only a put to a queue is recorded
	}
	if put.Origin != nil {
		if err := s.planOrigin(tx, into, &d.target, d.Stream); err != nil || into.receipt.Duplicate {
			return err // a repeat is not stored, so it needs no room
		}
	}
	into.destinations = append(into.destinations, d)
	if isEcho, err := into.checkRing(tx); isEcho || err != nil {
		into.drop()
		return err
	}
	rows, size := 1+countLatestCopies(d), storedSize(m)
	if into.vhost != nil {
		rows += len(into.vhost.recorders)
	}
	if o := put.Origin; o != nil {
		size += len(o.Name) + len(o.Stream)
	}
	if err := tx.RoomForCopies(rows, size); err != nil {
		return err
	}
	return s.broker.admit(tx, d, m, admitted)
}

func (s *Session) checkPut(m *message.Message, put *Put) error {
	if m.Delay != 0 || m.DedupID != "" || m.Unique != "" {
		return fault.Invalid("a message that is put takes no delay, deduplication id or unique key")
	}
	if err := s.checkFromClient(m); err != nil || put.Origin == nil {
		return err
	}
	return checkShort("origin", put.Origin.Name)
}

func (s *Session) planRoutedPut(tx *store.Tx, into *plan, put *Put, admitted map[*Destination]queue.Admitted) error {
	m := new(*into.message)
	m.Exchange = put.Name
	v, x, err := s.publishExchange(put.Name)
	if err == nil && x == nil {
		err = s.permitKeys(m.Key, nil)
	}
	if err == nil {
		err = s.checkPut(m, put)
	}
	if err != nil {
		return err
	}
	if d := v.destinations[m.Key]; x == nil && (d == nil || !d.IsQueueOrStream()) {
		return nil
	}
	if put.Origin != nil {
		if err := s.planOrigin(tx, into, &x.target, nil); err != nil || into.receipt.Duplicate {
			return err
		}
	}
	return s.planRoutes(tx, into, v, x, Publication{Message: m}, admitted)
}
