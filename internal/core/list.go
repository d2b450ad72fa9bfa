package core

import (
	"errors"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// DescribeList describes one list.
func (s *Session) DescribeList(name string) (queue.ListInfo, error) {
	d, err := s.look(auth.MaySee, ListKind, name)
	if err != nil {
		return queue.ListInfo{}, err
	}
	return d.ListInfo(), nil
}

// listToGrow checks that a list may store these values, and returns the list, or nil if it is missing.
func (s *Session) listToGrow(tx *store.Tx, name string, values ...[]byte) (*Destination, error) {
	largest, bytes := measureItems(values)
	// A recorder's copy of an item is a message with only a body and a key. The key is the list's name, which is checked
	// when the list is created.
	if err := s.broker.CheckSize(int64(len(largest))); err != nil {
		return nil, err
	}
	if err := s.roomInKey(tx, name, len(values), bytes); err != nil {
		return nil, err
	}
	d, err := s.Key(tx, name, ListKind, Add)
	if d == nil {
		return nil, err
	}
	return d, d.List.Admit(len(values))
}

func measureItems(values [][]byte) (largest []byte, bytes int) {
	for _, value := range values {
		bytes += len(value)
		if len(value) > len(largest) {
			largest = value
		}
	}
	return largest, bytes
}

// PushOptions say how [Session.PushItems] pushes.
type PushOptions struct {
	End queue.End
	// OnlyIfExists keeps a missing list from being created. The push then does nothing, and the length is 0.
	OnlyIfExists bool
	// MayTakeSteps lets a large push be written over several batches.
	MayTakeSteps bool
}

// A push is large if it has more values or bytes than these.
const (
	pushedAtOnce      = 8192
	pushedBytesAtOnce = 4 << 20
)

// PushItems adds one or more values to a list, and returns the list's length. The list keeps the values, so the
// caller must not change them afterwards. If the push takes steps, PushItems returns a LargePush instead.
func (s *Session) PushItems(tx *store.Tx, name string, values [][]byte, o PushOptions) (length int64, large *LargePush, err error) {
	d, err := s.listToGrow(tx, name, values...)
	if err != nil || d == nil && o.OnlyIfExists {
		return 0, nil, err
	}
	// A large push takes effect all at once in its last step. The copies for recorders could not do the same, so in a
	// vhost with a recorder every push is done in one step.
	if o.MayTakeSteps && isLargePush(values) && !s.isRecorded() {
		large, err = s.startLargePush(tx, d, name, o.End, slices.Clone(values))
		return 0, large, err
	}
	if d == nil {
		if d, err = s.createKey(tx, name, ListKind); err != nil {
			return 0, nil, err
		}
	}
	for _, value := range values {
		d.List.Push(tx, o.End, value)
		s.countPublished(tx, true)
		if len(d.vhost.recorders) > 0 {
			d.vhost.record(tx, &message.Message{Key: d.name, Body: value})
		}
	}
	return d.List.Len(), nil, nil
}

func isLargePush(values [][]byte) bool {
	_, bytes := measureItems(values)
	return len(values) > pushedAtOnce || len(values) > 1 && bytes > pushedBytesAtOnce
}

// SinglePush has the options of Push.
type SinglePush struct {
	Create bool `opt:"create" help:"create the list if it is missing"`
	// Producer and Seq are as in a [Publication].
	Producer string `opt:"producer"`
	Seq      int64  `opt:"seq"`
}

// Push adds an item at the right of a list, and returns the list's length. The length is 0 if the item is a repeat.
func (s *Session) Push(tx *store.Tx, name string, value []byte, o SinglePush) (int64, error) {
	from, isRepeat, err := s.checkSeq(tx, o.Producer, o.Seq)
	if isRepeat || err != nil {
		return 0, err
	}
	length, _, err := s.PushItems(tx, name, [][]byte{value}, PushOptions{End: queue.Right, OnlyIfExists: !o.Create})
	if err == nil && length == 0 {
		err = noDestination(ListKind, name)
	} else if err == nil && from != nil {
		from.Advance()
	}
	return length, err
}

// LargePush is a push that writes one value in each step. All its values join the list in the last step.
type LargePush struct {
	// To is the list, which the caller must hold between batches. It is nil if the last step creates the list.
	To *Destination

	session    *Session
	name       string
	values     [][]byte
	written    int
	firstBatch int64 // the batch that reserved room for all the values
	rows       *queue.BulkPush
}

// ErrPushAgain ends a [LargePush] if its list was created or deleted meanwhile, or a recorder was added. The push has
// had no effect.
var ErrPushAgain = errors.New("the list has changed during the push; push again")

func (s *Session) startLargePush(tx *store.Tx, d *Destination, name string, end queue.End, values [][]byte) (*LargePush, error) {
	rows, err := queue.NewBulkPush(tx, d.listOrNil(), end, len(values))
	if err != nil {
		return nil, err
	}
	return &LargePush{To: d, session: s, name: name, values: values, firstBatch: tx.Batch(), rows: rows}, nil
}

func (d *Destination) listOrNil() *queue.List {
	if d == nil {
		return nil
	}
	return d.List
}

// Step writes the next value and returns 0, or finishes the push and returns the list's length. After an error,
// the push has ended with no effect. That is also how it ends if the session has closed.
func (p *LargePush) Step(tx *store.Tx) (length int64, err error) {
	if p.written == len(p.values) {
		length, err = p.finish(tx)
	} else {
		err = p.writeNext(tx)
	}
	if err != nil {
		p.rows.Abandon(tx)
	}
	return length, err
}

func (p *LargePush) writeNext(tx *store.Tx) error {
	value := p.values[p.written]
	if tx.Batch() != p.firstBatch { // other clients may have taken the room since
		if err := tx.Room(1, len(value)); err != nil {
			return err
		}
	}
	p.rows.Write(tx, value)
	p.written++
	return nil
}

func (p *LargePush) finish(tx *store.Tx) (length int64, err error) {
	s := p.session
	d, err := s.Key(tx, p.name, ListKind, Write)
	switch {
	case err != nil:
		return 0, err
	case !p.rows.IsFor(d.listOrNil()) || s.isRecorded() || s.closed:
		return 0, ErrPushAgain
	case d == nil:
		if d, err = s.ensureKey(tx, p.name, ListKind); err != nil {
			return 0, err
		}
	}
	p.rows.Finish(tx, d.List)
	for range p.values {
		s.countPublished(tx, true)
	}
	return d.List.Len(), nil
}

// SetItem replaces the value at an index of a list. A negative index counts from the right. It returns
// [message.ErrNotFound] for a missing list, and [ErrNoSuchIndex] for an index outside the list.
func (s *Session) SetItem(tx *store.Tx, name string, index int64, value []byte) error {
	d, err := s.listToGrow(tx, name, value)
	if err != nil {
		return err
	} else if d == nil {
		return noDestination(ListKind, name)
	}
	if index < 0 {
		index += d.List.Len()
	}
	if index < 0 || index >= d.List.Len() {
		return ErrNoSuchIndex
	}
	d.List.Set(tx, index, value)
	return nil
}

// ErrNoSuchIndex refuses an index outside a list.
var ErrNoSuchIndex = fault.Invalid("index out of range")

// Insertion searches a list in steps for a pivot, and then inserts a value beside it.
type Insertion struct {
	// Into is the list, which the caller must hold between batches.
	Into *Destination

	finder *queue.Finder
	value  []byte
	after  bool
}

// InsertItem starts to insert a value before or after the first item that equals pivot. It returns nil if the
// list is missing.
func (s *Session) InsertItem(tx *store.Tx, name string, pivot, value []byte, after bool) (*Insertion, error) {
	d, err := s.listToGrow(tx, name, value)
	if d == nil || err != nil {
		return nil, err
	}
	return &Insertion{d, d.List.Find(pivot, queue.Search{From: queue.Left, Count: 1}), value, after}, nil
}

// Step searches some more. When it is done, length is the list's new length, or -1 if the list has no such pivot.
func (i *Insertion) Step(tx *store.Tx) (length int64, done bool) {
	found := i.finder.Next(tx)
	if len(found) == 0 {
		return -1, i.finder.Done()
	}
	index := found[0]
	if i.after {
		index++
	}
	i.Into.List.Insert(tx, index, i.value)
	return i.Into.List.Len(), true
}

// MoveItem pops a value from one list and pushes it to another, and returns it, or nil if there is none.
func (s *Session) MoveItem(tx *store.Tx, source string, from queue.End, target string, to queue.End) ([]byte, error) {
	d, err := s.Key(tx, source, ListKind, Consume)
	if d == nil {
		return nil, err
	}
	// This is a Write and not an Add: the file does not grow, and a reliable consumer needs moves to free space on a
	// full disk.
	next, err := s.Key(tx, target, ListKind, Write)
	if next == nil && err == nil {
		err = s.roomToDeclare(tx, len(target))
	}
	if next == nil && err == nil {
		next, err = s.createKey(tx, target, ListKind)
	}
	if err == nil {
		err = next.List.Admit(1)
	}
	if err != nil {
		return nil, err
	}
	return d.List.Move(tx, from, next.List, to), nil
}

// refuseList keeps a list from being used as a queue or a stream.
func (d *Destination) refuseList() error {
	if d.Kind == ListKind {
		return errIsList(d.name)
	}
	return nil
}

func errIsList(name string) error {
	return fault.New(message.ErrWrongType, "%.255q is a list, which only Redis clients can push to and pop from", name)
}
