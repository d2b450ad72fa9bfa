package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// Offsets describes a stream's named consumers, by name.
func Offsets(name string) Listing[stream.OffsetInfo] {
	return newListing(func(w *walk, add func(Item[stream.OffsetInfo])) error {
		d, err := w.session.find(auth.MaySee, StreamKind, name)
		if err == nil {
			w.offsetsIn(d, func(o stream.OffsetInfo) { add(described(w, o.Consumer, o)) })
		}
		return err
	})
}

// SetOffset makes a named consumer resume from a position.
func (s *Session) SetOffset(tx *store.Tx, name, consumer string, from stream.Position) (stream.OffsetInfo, error) {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err == nil {
		err = codec.CheckName("consumer", consumer)
	}
	if err == nil {
		err = s.roomForOffset(tx, d, consumer)
	}
	if err != nil {
		return stream.OffsetInfo{}, err
	}
	return d.Stream.SetOffset(tx, consumer, from)
}

// roomForOffset takes room for a named consumer of a stream, unless the stream has that consumer already.
func (s *Session) roomForOffset(tx *store.Tx, d *Destination, consumer string) error {
	if _, found := d.Stream.FindOffset(consumer); found {
		return nil
	}
	return s.roomToDeclare(tx, len(consumer))
}

// DeleteOffset forgets a named consumer.
func (s *Session) DeleteOffset(tx *store.Tx, name, consumer string) error {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil {
		return err
	}
	return d.Stream.DeleteOffset(tx, consumer)
}

// Groups describes a stream's groups, by name.
func Groups(name string) Listing[stream.GroupInfo] {
	return newListing(func(w *walk, add func(Item[stream.GroupInfo])) error {
		d, err := w.session.find(auth.MaySee, StreamKind, name)
		if err == nil {
			w.groupsIn(d, func(g stream.GroupInfo) { add(Item[stream.GroupInfo]{g.Name, func() stream.GroupInfo { return g }}) })
		}
		return err
	})
}

// DeclareGroup creates a group that starts from a position, unless it exists.
func (s *Session) DeclareGroup(tx *store.Tx, name, group string, from stream.Position) error {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil || d.Stream.Group(group) != nil {
		return err
	}
	if err := codec.CheckName("group", group); err != nil {
		return err
	}
	if err := s.roomToDeclare(tx, len(group)); err != nil {
		return err
	}
	d.Stream.CreateGroupAt(tx, group, from)
	return nil
}

func (s *Session) group(name, group string) (*Destination, *stream.Group, error) {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil {
		return nil, nil, err
	}
	g := d.Stream.Group(group)
	if g == nil {
		return nil, nil, fault.New(message.ErrNotFound, "stream %q has no group named %.255q", name, group)
	}
	return d, g, nil
}

// GroupConsumerInfo describes a consumer of a group.
type GroupConsumerInfo struct {
	Consumer string `opt:"consumer,always"`
	Pending  int64  `opt:"pending,always"`
	// Idle is the time since the consumer last got an entry or asked for one.
	Idle time.Duration `opt:"idle,always"`
	// Reading says that the consumer is subscribed now.
	Reading bool `opt:"reading"`
}

// GroupConsumers describes a group's consumers, by name.
func GroupConsumers(name, group string) Listing[GroupConsumerInfo] {
	var left readersLeft
	return newListing(func(w *walk, add func(Item[GroupConsumerInfo])) error {
		d, g, err := w.session.group(name, group)
		if err != nil {
			return err
		}
		w.readersIn(d, &left, g.MemberNames, func(consumer string) {
			if m := g.Member(consumer); m != nil {
				idle := time.Duration(max(w.tx.Now()-m.Seen, 0)) * time.Millisecond
				add(described(w, consumer, GroupConsumerInfo{consumer, m.PendingCount(), idle, g.IsReading(m)}))
			}
		})
		return nil
	})
}

// DeleteGroup deletes a group with its pending entries, and ends its consumers.
func (s *Session) DeleteGroup(tx *store.Tx, name, group string) error {
	d, g, err := s.group(name, group)
	if err != nil {
		return err
	}
	for _, c := range slices.Clone(d.consumers) {
		if c.options.Group == group && group != "" {
			c.end(tx, fault.New(message.ErrNotFound, "group %q was deleted", group))
		}
	}
	g.Delete(tx)
	return nil
}

// PendingOptions choose a page of a group's pending list.
type PendingOptions struct {
	Consumer string     `opt:"consumer" help:"only what this consumer holds"`
	From     message.ID `opt:"from" help:"start at this id"`
	Count    int        `opt:"count" help:"how many to list (default 100, at most 1000)"`
}

// Pending lists the entries that a group has delivered and that are not acknowledged yet, by id.
func (s *Session) Pending(tx *store.Tx, name, group string, options PendingOptions) (all []stream.PendingInfo, err error) {
	_, g, err := s.group(name, group)
	if err != nil {
		return nil, err
	}
	var member *stream.Member
	if options.Consumer != "" {
		member = g.Member(options.Consumer)
		if member == nil {
			return nil, fault.New(message.ErrNotFound, "group %q has no consumer named %.255q", group, options.Consumer)
		}
	}
	for _, p := range g.List(tx, options.From, member, pageSize(options.Count)) {
		all = append(all, g.Describe(tx, p))
	}
	return all, nil
}

// ClaimOptions choose the pending entries that a consumer takes over.
type ClaimOptions struct {
	Idle  time.Duration `opt:"idle" help:"only entries that have been pending for this long"`
	Count int           `opt:"count" help:"most entries to claim (default 100, at most 1000)"`
}

// Claim gives a consumer the group's pending entries that have been idle the longest. If the consumer is reading, it
// gets them at once. Otherwise it gets them when it next joins.
func (s *Session) Claim(tx *store.Tx, name, group, consumer string, options ClaimOptions) (claimed []stream.PendingInfo, err error) {
	_, g, err := s.group(name, group)
	if err == nil {
		err = cmp.Or(codec.CheckName("consumer", consumer), g.CheckRoomToJoin(tx, consumer))
	}
	if err != nil {
		return nil, err
	}
	for _, p := range g.Assign(tx, consumer, options.Idle.Milliseconds(), pageSize(options.Count)) {
		claimed = append(claimed, g.Describe(tx, p))
	}
	return claimed, nil
}

// NewGroup says where a group starts that a Redis client creates.
type NewGroup struct {
	// After is the id that the group starts after. It is not used if AtEnd is set.
	After message.ID
	AtEnd bool
	// EntriesRead is how many entries the group counts as read, or [stream.UnknownCount].
	EntriesRead int64
}

// AddGroup creates a group, whose name may be any bytes. It also creates the stream if that is missing. It returns
// [message.ErrConflict] if the group exists.
func (s *Session) AddGroup(tx *store.Tx, key, group string, start NewGroup) error {
	d, err := s.Key(tx, key, StreamKind, Consume)
	if err = cmp.Or(err, CheckKeyName("group", group)); err != nil {
		return err
	}
	if d != nil && d.Stream.Group(group) != nil {
		return fault.New(message.ErrConflict, "group %.255q exists", group)
	}
	if err := s.roomToDeclare(tx, len(group)); err != nil {
		return err
	}
	if d == nil {
		if d, err = s.ensureKey(tx, key, StreamKind); err != nil {
			return err
		}
	}
	history := d.Stream.History()
	if start.AtEnd {
		start.After = history.LastID
	}
	d.Stream.CreateGroup(tx, group, start.After, min(start.EntriesRead, history.Added))
	return nil
}

// AddMember creates a consumer in a group, and reports false if the group has it already.
func (s *Session) AddMember(tx *store.Tx, who GroupMember) (created bool, err error) {
	_, g, err := s.findGroupOf(tx, who)
	if err != nil || g.Member(who.Consumer) != nil {
		return false, err
	}
	if err := s.roomToDeclare(tx, len(who.Consumer)); err != nil {
		return false, err
	}
	g.AddMember(tx, who.Consumer)
	return true, nil
}
