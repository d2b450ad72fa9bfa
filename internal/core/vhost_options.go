package core

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// The types of queue, as RabbitMQ names them. To RabbitMQ a stream is one of them.
const (
	ClassicType = string(queue.Classic)
	QuorumType  = string(queue.Quorum)
	StreamType  = "stream"
)

const (
	maxDescriptionBytes = 4096
	maxVhostTags        = 32
)

// VhostOptions are a vhost's settings; broker.VhostOptions explains them.
type VhostOptions struct {
	DefaultQueueType string   `opt:"default-queue-type" help:"the type of a durable queue that is declared without one: classic, quorum or stream"`
	Description      string   `opt:"description" help:"a text for people and tools"`
	Tags             []string `opt:"tag" help:"a label for people and tools"`
}

// VhostDefinition is a vhost with its options.
type VhostDefinition struct {
	Name string `opt:"name,always"`
	VhostOptions
}

// IsZero reports whether no option is given.
func (o VhostOptions) IsZero() bool {
	return o.DefaultQueueType == "" && o.Description == "" && len(o.Tags) == 0
}

// Check says why a vhost cannot have these options, or returns nil.
func (o VhostOptions) Check() error {
	switch {
	case !slices.Contains([]string{"", ClassicType, QuorumType, StreamType}, o.DefaultQueueType):
		return fault.Invalid("the default queue type %.64q is not classic, quorum or stream", o.DefaultQueueType)
	case len(o.Description) > maxDescriptionBytes:
		return fault.New(message.ErrTooLarge, "a vhost's description has at most %d bytes", maxDescriptionBytes)
	case !utf8.ValidString(o.Description):
		return fault.Invalid("the description is not UTF-8")
	case len(o.Tags) > maxVhostTags:
		return fault.New(message.ErrTooLarge, "a vhost has at most %d tags", maxVhostTags)
	}
	for _, tag := range o.Tags {
		if err := codec.CheckName("tag", tag); err != nil {
			return err
		}
	}
	return nil
}

// normalized returns a copy of the options, with the default type filled in.
func (o VhostOptions) normalized() VhostOptions {
	return VhostOptions{cmp.Or(o.DefaultQueueType, ClassicType), o.Description, append([]string(nil), o.Tags...)}
}

func (v *vhost) definition() VhostDefinition { return VhostDefinition{v.name, v.options.normalized()} }

func (v *vhost) defaultQueueType() string { return cmp.Or(v.options.DefaultQueueType, ClassicType) }

func (v *vhost) loadOptions(tx *store.Tx, text string) {
	options, err := option.FromJSON[VhostOptions](text)
	if err != nil || options.Check() != nil {
		tx.Log.Error("a vhost's options are damaged, and must be set again", "vhost", v.name)
		return
	}
	v.options = options
}

var saveVhostOptions = store.SQL("vhost.options", `UPDATE vhost SET options = ? WHERE id = ?`)

// SetVhost gives a vhost exactly these options, and creates it if it is missing. Its queues keep their types.
func (s *Session) SetVhost(tx *store.Tx, name string, options VhostOptions) error {
	if err := cmp.Or(s.RequireAdmin(), options.Check()); err != nil {
		return err
	}
	v, current := s.broker.vhosts[name], VhostOptions{}
	if v != nil {
		current = v.options
	} else if err := codec.CheckName("vhost", name); err != nil {
		return err
	}
	text := option.JSON(options.normalized())
	differs := text != option.JSON(current.normalized())
	if v != nil && !differs {
		return nil
	}
	if err := s.roomToDeclare(tx, len(name)+len(text)); err != nil {
		return err
	}
	if v == nil {
		v = s.broker.createVhost(tx, name)
	}
	if differs {
		v.options = options.normalized()
		tx.Exec(saveVhostOptions, text, v.id)
	}
	return nil
}

// DeclareVhost creates a vhost unless it exists.
func (s *Session) DeclareVhost(tx *store.Tx, name string) error {
	return s.DeclareVhostWith(tx, name, VhostOptions{})
}

// DeclareVhostWith creates a vhost unless it exists. If it exists and any option is given, it must have these options.
func (s *Session) DeclareVhostWith(tx *store.Tx, name string, options VhostOptions) error {
	v := s.broker.vhosts[name]
	if v == nil {
		return s.SetVhost(tx, name, options)
	}
	if err := cmp.Or(s.RequireAdmin(), options.Check()); err != nil || options.IsZero() {
		return err
	}
	return conflict("vhost", name, option.Difference(v.options.normalized(), options.normalized()))
}

// DescribeVhost describes a vhost that the session may enter or monitor.
func (s *Session) DescribeVhost(name string) (VhostDefinition, error) {
	if !s.mayEnterOrMonitor(name) {
		return VhostDefinition{}, s.permitVhost(name)
	}
	if v := s.broker.vhosts[name]; v != nil {
		return v.definition(), nil
	}
	return VhostDefinition{}, noVhost(name)
}

// VhostDefinitions lists the vhosts that the session may enter or monitor.
func VhostDefinitions(sc Scope) Listing[VhostDefinition] {
	return newListing(func(w *walk, add func(Item[VhostDefinition])) error {
		return w.eachVhost(sc, func(v *vhost) { add(described(w, v.name, v.definition())) })
	})
}

// applyDefaultType gives the vhost's default type to a queue that is declared without one. A classic queue that exists
// stays classic, so that a new default does not break the applications which declare it.
func (q *QueueDefinition) applyDefaultType(in topology) error {
	withType, o := q.WithType, &q.Queue
	if withType == nil && (q.Kind != QueueKind || o.Type != "") {
		return nil
	}
	kind := in.defaultQueueType()
	if current, _, found := in.findQueue(q.Name); found && current.Kind == QueueKind && current.Queue.Type != queue.Quorum {
		kind = ClassicType
	}
	if withType == nil {
		suitsQuorum := !o.Transient && !o.Exclusive && !o.AutoDelete && o.MaxPriority == 0
		if kind == QuorumType && suitsQuorum {
			o.Type = queue.Quorum
		}
		return nil
	}
	typed, err := withType(kind)
	if err != nil && kind != ClassicType {
		return fmt.Errorf("%w (%s is the vhost's default queue type)", err, kind)
	}
	typed.Name = q.Name // the broker may have made it up
	*q = typed
	return err
}
