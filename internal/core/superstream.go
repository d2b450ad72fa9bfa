package core

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/murmur3"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A super stream is a direct exchange with streams, its partitions, bound to it. It has no row of its own. As in
// RabbitMQ, any exchange can be asked for its partitions, since clients also build super streams by hand.

const (
	superStreamArgument = "x-super-stream"
	// partitionOrderArgument is the argument of a binding that gives the partition's number.
	partitionOrderArgument = "x-stream-partition-order"
	// MaxPartitions is the most partitions of a super stream.
	MaxPartitions = 1000
	// partitionHashSeed is the seed with which RabbitMQ's stream clients hash a key.
	partitionHashSeed = 104729
)

// SuperStreamDefinition is a super stream as it is declared.
type SuperStreamDefinition struct {
	// QueueDefinition has the super stream's name, and the options and arguments of each partition.
	QueueDefinition
	Partitions []Partition
}

// Partition is a stream, and the key by which it is bound to its super stream.
type Partition struct{ Stream, Key string }

// PartitionsOf returns the partitions of a new super stream, named as RabbitMQ's tools name them. Either count or keys
// is given. With a count, the keys are the numbers from 0.
func PartitionsOf(superStream string, count *int, keys []string) (all []Partition, err error) {
	if (count == nil) == (keys == nil) {
		return nil, fault.Invalid("a super stream takes either a number of partitions or their binding keys")
	}
	if count != nil {
		if err := checkPartitionCount(*count); err != nil {
			return nil, err
		}
		for i := range *count {
			keys = append(keys, strconv.Itoa(i))
		}
	}
	for _, key := range keys {
		all = append(all, Partition{superStream + "-" + key, key})
	}
	return all, nil
}

func checkPartitionCount(count int) error {
	if count < 1 || count > MaxPartitions {
		return fault.Invalid("a super stream has from 1 to %d partitions", MaxPartitions)
	}
	return nil
}

// ErrExists is wrapped by the error for creating something whose name is taken. It wraps [message.ErrConflict].
var ErrExists = fault.New(message.ErrConflict, "it exists")

// CreateStream is DeclareQueueAs for a stream that must be new. If the stream exists with the same options, the error
// wraps [ErrExists].
func (s *Session) CreateStream(tx *store.Tx, q QueueDefinition) error {
	_, missing := s.find(auth.MayConfigure, StreamKind, q.Name)
	if _, err := s.DeclareQueueAs(tx, q); err != nil || missing != nil {
		return err
	}
	return fault.New(ErrExists, "stream %q exists", q.Name)
}

// CreateSuperStream creates the exchange, the streams and the bindings of a super stream, or none of them.
func (s *Session) CreateSuperStream(tx *store.Tx, def SuperStreamDefinition) error {
	v, err := s.checkSuperStream(def)
	if err != nil {
		return err
	}
	count := len(def.Partitions)
	if !tx.HasOwners(count) {
		return store.ErrNoOwner
	}
	argumentBytes, _ := codec.Measure(def.Arguments) // they have been checked
	if err := tx.RoomFor(store.ForMoving, 2*count+1, codec.MaxShortText+argumentBytes); err != nil {
		return err
	}
	x := v.createExchange(tx, def.Name, ExchangeOptions{Type: "direct"})
	x.keepArguments(tx, saveExchangeArguments, message.Table{{Name: superStreamArgument, Value: message.Bool(true)}})
	for i, p := range def.Partitions {
		d := v.newDestination(tx.NewID(), p.Stream, StreamKind)
		tx.Fail(d.createStream(tx, def.Stream)) // after the checks, neither this nor the binding can fail
		if tx.Failed() {
			break
		}
		d.keepArguments(tx, saveDestinationArguments, def.Arguments)
		tx.Fail(newBinding(x, d, nil, p.Key, message.Table{{Name: partitionOrderArgument, Value: message.Int(int64(i))}}).create(tx))
	}
	return nil
}

// checkSuperStream says why a super stream cannot be created.
func (s *Session) checkSuperStream(def SuperStreamDefinition) (*vhost, error) {
	const mostArgumentBytes = 4 << 10 // every partition keeps a copy
	v, err := s.vhost()
	if err := cmp.Or(err, checkPartitionCount(len(def.Partitions))); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.permitSuperStream(def.Name, def.Partitions), checkUnreservedName("super stream", def.Name)); err != nil {
		return nil, err
	}
	if size, _ := codec.Measure(def.Arguments); size > mostArgumentBytes {
		return nil, fault.New(message.ErrTooLarge, "a super stream's arguments of %d bytes are larger than the limit of %d", size, mostArgumentBytes)
	}
	if v.exchanges[def.Name] != nil {
		return nil, fault.New(ErrExists, "an exchange or super stream named %q exists", def.Name)
	}
	seen := map[string]bool{}
	for _, p := range def.Partitions {
		if d := v.destinations[p.Stream]; d != nil {
			return nil, fault.New(ErrExists, "partition %q cannot be created, since a %s has that name", p.Stream, d.Kind)
		} else if seen[p.Stream] {
			return nil, fault.Invalid("partition %.255q is named twice", p.Stream)
		}
		seen[p.Stream] = true
		if err := cmp.Or(s.checkPartition(v, def, p), checkRouting(p.Key, nil)); err != nil {
			return nil, err
		}
	}
	return v, nil
}

// checkPartition says why a partition's stream cannot be declared with the super stream's options.
func (s *Session) checkPartition(v *vhost, def SuperStreamDefinition, p Partition) error {
	stream := def.QueueDefinition
	stream.Name, stream.Kind = p.Stream, StreamKind
	_, err := s.checkQueue(v, &stream, false)
	return err
}

// permitSuperStream checks the rights to create or delete a super stream, which are those for doing it by hand.
func (s *Session) permitSuperStream(name string, partitions []Partition) error {
	err := cmp.Or(s.Permit(auth.MayConfigure, name), s.Permit(auth.MayRead, name))
	for _, p := range partitions {
		if err == nil {
			err = cmp.Or(s.Permit(auth.MayConfigure, p.Stream), s.Permit(auth.MayWrite, p.Stream))
		}
	}
	return err
}

// DeclareSuperStream creates a super stream, or checks that the one of this name has these partitions and options.
func (s *Session) DeclareSuperStream(tx *store.Tx, def SuperStreamDefinition) error {
	v, err := s.vhostFor(auth.MayConfigure, def.Name)
	if err != nil {
		return err
	}
	x := v.exchanges[def.Name]
	if d := v.destinations[def.Name]; d != nil && x == nil { // it would get the messages that are published to the name
		return fault.New(message.ErrConflict, "%q is a %s, so a super stream cannot have that name", def.Name, d.Kind)
	} else if x == nil || !x.isSuperStream() {
		return s.CreateSuperStream(tx, def)
	}
	current, err := s.Partitions(def.Name)
	if err != nil {
		return err
	} else if !slices.Equal(current, def.Partitions) {
		return fault.New(message.ErrConflict, "super stream %q exists with %d other partitions", def.Name, len(current))
	}
	for _, p := range current {
		if err := cmp.Or(s.Permit(auth.MayConfigure, p.Stream), s.checkPartition(v, def, p)); err != nil {
			return err
		}
	}
	return nil
}

// DeleteSuperStream deletes an exchange and its partitions, and returns how many entries they had.
func (s *Session) DeleteSuperStream(tx *store.Tx, name string, options DeleteOptions) (entries int64, err error) {
	if strings.HasPrefix(name, reservedPrefix) {
		return 0, fault.New(message.ErrDenied, "the standard exchange %.255q cannot be deleted", name)
	}
	if err := s.Permit(auth.MayConfigure, name); err != nil {
		return 0, err
	}
	x, bound, err := s.superStream(name)
	if err := cmp.Or(err, s.permitSuperStream(name, describePartitions(bound))); err != nil {
		return 0, err
	}
	for _, b := range bound {
		if err := b.destination.checkDeletion(options); err != nil {
			return 0, err
		}
	}
	for _, b := range bound {
		entries += b.destination.Ready()
		b.destination.delete(tx)
	}
	x.delete(tx)
	return entries, nil
}

// Partitions returns the partitions of a super stream, in order.
func (s *Session) Partitions(superStream string) ([]Partition, error) {
	_, bound, err := s.superStream(superStream)
	return describePartitions(bound), err
}

// PartitionsFor returns the names of the streams to which a super stream routes a key.
func (s *Session) PartitionsFor(superStream, key string) (streams []string, err error) {
	x, _, err := s.superStream(superStream)
	if err != nil {
		return nil, err
	}
	var found routes
	x.vhost.route(&found, x, &message.Message{Exchange: x.name, Key: key}, nil)
	for _, d := range found.destinations {
		if d.Stream != nil && len(streams) < MaxPartitions {
			streams = append(streams, d.name)
		}
	}
	return streams, nil
}

func describePartitions(bound []*binding) (all []Partition) {
	for _, b := range bound {
		all = append(all, Partition{b.destination.name, b.key.key})
	}
	return all
}

// superStream finds an exchange and the bindings of its partitions. A right on any partition is enough, since clients
// publish to the partitions and read from them directly.
func (s *Session) superStream(name string) (x *Exchange, bound []*binding, err error) {
	v, err := s.vhostToDescribe()
	if err != nil {
		return nil, nil, err
	}
	if x = v.exchanges[name]; x == nil {
		err = noSuperStream(name)
	} else {
		bound, err = x.partitions()
	}
	seesPartition := func(b *binding) bool { return s.sees(v.name, b.destination.name) }
	if !s.sees(v.name, name) && !slices.ContainsFunc(bound, seesPartition) {
		return nil, nil, s.Permit(auth.MaySee, name)
	}
	return x, bound, err
}

func noSuperStream(name string) error {
	return fault.New(message.ErrNotFound, "no super stream named %.255q", name)
}

// NamesSuperStream reports whether a name is that of a super stream, and not also that of a queue, a stream or a list.
func (s *Session) NamesSuperStream(name string) bool {
	v := s.broker.vhosts[s.vhostName]
	return v != nil && v.namesSuperStream(name)
}

func (v *vhost) namesSuperStream(name string) bool {
	x := v.exchanges[name]
	return x != nil && v.destinations[name] == nil && x.isSuperStream()
}

// isSuperStream reports whether the exchange is marked as a super stream.
func (x *Exchange) isSuperStream() bool {
	if !strings.Contains(x.arguments, superStreamArgument) { // this spares most exchanges the decoding
		return false
	}
	mark, _ := x.Arguments().Get(superStreamArgument)
	return mark.String() == "true"
}

// partitions returns the exchange's bindings to streams, in the order of their numbers. If any binding has a number,
// then a stream that is bound without one only gets copies, and is no partition. The caller must not change the slice.
func (x *Exchange) partitions() ([]*binding, error) {
	const mostBindings = 4 * MaxPartitions // a partition may be bound more than once
	if len(x.bindings) > mostBindings {
		return nil, fault.New(message.ErrLimit, "exchange %q has over %d bindings, so it is not a super stream", x.name, mostBindings)
	}
	isGone := func(b *binding) bool { return b.destination.deleted }
	if x.sortedPartitions == nil || slices.ContainsFunc(x.sortedPartitions, isGone) {
		x.sortedPartitions = slices.DeleteFunc(slices.Collect(x.outbound.all(outbound)), func(b *binding) bool {
			return b.destination == nil || b.destination.Stream == nil || isGone(b)
		})
		slices.SortFunc(x.sortedPartitions, func(a, b *binding) int {
			return cmp.Or(cmp.Compare(a.partitionOrder(), b.partitionOrder()), cmp.Compare(a.id, b.id))
		})
		if numbered := slices.IndexFunc(x.sortedPartitions, (*binding).lacksPartitionOrder); numbered > 0 {
			x.sortedPartitions = x.sortedPartitions[:numbered]
		}
	}
	return x.sortedPartitions, nil
}

// partitionOrder returns the number that the binding gives its partition. A binding without one comes last.
func (b *binding) partitionOrder() int64 {
	value, _ := b.arguments.Get(partitionOrderArgument)
	if order, err := strconv.ParseInt(value.String(), 10, 64); err == nil {
		return order
	}
	return math.MaxInt64
}

func (b *binding) lacksPartitionOrder() bool { return b.partitionOrder() == math.MaxInt64 }

// partitionIn returns the stream's place among the partitions of a super stream, or -1.
func (d *Destination) partitionIn(superStream string) int {
	x := d.vhost.exchanges[superStream]
	if x == nil {
		return -1
	}
	bound, _ := x.partitions() // an exchange with too many bindings has none
	return slices.IndexFunc(bound, func(b *binding) bool { return b.destination == d })
}

// superStreamName returns the name of a super stream of which the stream is a partition, or "".
func (d *Destination) superStreamName() string {
	const mostLookedAt = 16 // a stream with more bindings is hardly a partition, and a listing must stay quick
	if d.inbound.count > mostLookedAt {
		return ""
	}
	for b := range d.inbound.all(inbound) {
		if !b.source.deleted && b.source.isSuperStream() && !b.lacksPartitionOrder() {
			return b.source.name
		}
	}
	return ""
}

// choosePartition returns m with the name of a partition as its key, if m is for the default exchange and names a super
// stream. Otherwise it returns m. If the partitions' binding keys are the numbers from 0, the partition is chosen by the
// hash of the key, as stream clients do. Otherwise it is the one that is bound by the key.
func (s *Session) choosePartition(v *vhost, m *message.Message, key *string) (*message.Message, error) {
	if !v.namesSuperStream(m.Key) {
		return m, nil
	}
	x, bound, err := s.superStream(m.Key)
	switch {
	case err != nil:
		return nil, err
	case key == nil:
		return nil, fault.Invalid("%q is a super stream, so a message needs the option key, which chooses its partition", x.name)
	}
	chosen := slices.IndexFunc(bound, func(b *binding) bool { return b.key.key == *key })
	if areNumbered(bound) {
		chosen = int(murmur3.SeedStringSum32(partitionHashSeed, *key) % uint32(len(bound)))
	}
	if chosen < 0 {
		return nil, fault.New(message.ErrNotFound, "super stream %q has no partition for key %.255q", x.name, *key)
	}
	m = new(*m)
	m.Key = bound[chosen].destination.name
	return m, nil
}

func areNumbered(bound []*binding) bool {
	for i, b := range bound {
		if number, err := strconv.Atoi(b.key.key); err != nil || number != i {
			return false
		}
	}
	return len(bound) > 0
}
