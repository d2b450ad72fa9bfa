package core

import (
	"cmp"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// Redis clients see streams and lists as keys. A key is created by its first write, its name may be any bytes, and it
// may expire. Redis's numbered databases are vhosts.

const (
	// Databases is how many numbered databases there are.
	Databases = 16
	// MaxKeyBytes bounds the name of a key, and of a group, consumer or channel that a Redis client names.
	MaxKeyBytes = 64 << 10
)

// Access is what a command does with a key.
type Access uint8

// The kinds of access.
const (
	// Look learns only whether a key exists, and how large it is.
	Look Access = iota
	// Read changes nothing.
	Read
	// Consume takes items from a list, or moves a group's position in a stream.
	Consume
	// Write removes or changes items or entries.
	Write
	// Add is a write that makes the file grow.
	Add
	// Drop deletes a key, now or later.
	Drop
)

var accessRights = [...]auth.Right{Look: auth.MaySee, Read: auth.MayRead, Consume: auth.MayRead, Write: auth.MayWrite, Add: auth.MayWrite, Drop: auth.MayConfigure | auth.MayWrite}

// keyState is the part of a destination that only keys have.
type keyState struct {
	implicit bool  // a write created the key, and no one has declared it
	expires  int64 // steady time, or 0
	expiry   store.Task

	hold          *Hold
	wakeAfterHold bool // the clients that are blocked on the key must be woken when its hold ends
}

var updateKey = store.SQL("destination.update", `UPDATE destination SET name = ?, implicit = ?, expires = ? WHERE id = ?`)

func (d *Destination) saveKey(tx *store.Tx) { tx.Exec(updateKey, d.name, d.implicit, d.expires, d.id) }

// startKey adds a new or loaded stream or list to its vhost's keys, and starts its expiry timer.
func (d *Destination) startKey(tx *store.Tx) {
	d.vhost.keys.ReplaceOrInsert(d)
	d.expiry.Do = d.expireKey
	d.armExpiry(tx)
}

func (d *Destination) armExpiry(tx *store.Tx) {
	if d.expires == 0 || tx.Frozen {
		tx.Cancel(&d.expiry)
		delete(d.vhost.expiring, d)
	} else {
		tx.At(&d.expiry, d.expires)
		d.vhost.expiring[d] = struct{}{}
	}
}

func (d *Destination) expireKey(tx *store.Tx) {
	d.vhost.broker.keyFigures.Expired++
	d.delete(tx)
}

func (d *Destination) stopKey(tx *store.Tx) {
	d.expires = 0
	d.armExpiry(tx)
	d.vhost.keys.Delete(d)
	d.changed(tx)
}

func (d *Destination) expired(tx *store.Tx) bool {
	return d.expires != 0 && d.expires <= tx.Now() && !tx.Frozen
}

func databaseName(n int) string {
	if n == 0 {
		return DefaultVhost
	}
	return "db" + strconv.Itoa(n)
}

// UseDatabase moves the session to a numbered database, whose vhost need not exist yet.
func (s *Session) UseDatabase(n int) { s.vhostName = databaseName(n) }

// roomInKey reserves room on the disk for rows that are about to be added to a key, and for the recorders' copies of
// them. bytes is the size of all the rows together.
func (s *Session) roomInKey(tx *store.Tx, name string, rows, bytes int) error {
	return tx.Room(s.rowsInKey(name, rows, bytes))
}

// rowsInKey returns how many rows are written for some new rows of a key, with their copies, and the size of each.
func (s *Session) rowsInKey(name string, rows, bytes int) (written, bytesEach int) {
	copies, bytesEach := 1, bytes/max(rows, 1)
	v := s.broker.vhosts[s.vhostName]
	if v != nil && len(v.recorders) > 0 {
		copies += len(v.recorders)
		bytesEach += len(name)
	}
	if v != nil && v.destinations[name] != nil {
		copies += countLatestCopies(v.destinations[name])
	}
	return copies * rows, bytesEach
}

// CheckKeyName refuses a name that is too long for something new.
func CheckKeyName(what, name string) error {
	if len(name) > MaxKeyBytes {
		return fault.New(message.ErrTooLarge, "%s name %.32q… is longer than %d bytes", what, name, MaxKeyBytes)
	}
	return nil
}

// Key finds a key, and checks the session's right to it. Every Redis command finds its keys this way. Key returns nil
// if there is no key of this name. AnyKind accepts a stream or a list, and for Look and Read also a queue.
func (s *Session) Key(tx *store.Tx, name string, kind Kind, access Access) (*Destination, error) {
	if err := s.Permit(accessRights[access], name); err != nil {
		return nil, err
	}
	if access == Add {
		if err := tx.Room(1, len(name)); err != nil {
			return nil, err
		}
	}
	d := s.broker.key(tx, keyName{s.vhostName, name})
	s.lookups.count(d != nil)
	switch {
	case d == nil:
		return nil, nil
	case kind == AnyKind && access > Read && d.Queue != nil:
		return nil, d.checkKind("stream or a list")
	case access == Drop && !d.implicit && !s.May(auth.MayConfigure, name): // the right to write covers only keys that a write created
		return nil, s.Permit(auth.MayConfigure, name)
	case access == Write || access == Drop:
		if err := s.permitRewriting(d); err != nil {
			return nil, err
		}
	}
	if err := d.checkKind(kind); err != nil {
		return nil, err
	}
	return d, nil
}

func (b *Broker) key(tx *store.Tx, name keyName) *Destination {
	v := b.vhosts[name.vhost]
	if v == nil {
		return nil
	}
	d := v.destinations[name.key]
	if d != nil && d.expired(tx) { // the key's timer may not have run yet
		d.expireKey(tx)
		return nil
	}
	return d
}

// ensureKey is Key for Add, but creates the stream or list if there is none. The caller must push to a new list, since
// no list may be empty.
func (s *Session) ensureKey(tx *store.Tx, name string, kind Kind) (*Destination, error) {
	d, err := s.Key(tx, name, kind, Add)
	if d != nil || err != nil {
		return d, err
	}
	return s.createKey(tx, name, kind)
}

func (s *Session) createKey(tx *store.Tx, name string, kind Kind) (d *Destination, err error) {
	if err := CheckKeyName("key", name); err != nil {
		return nil, err
	}
	if !tx.HasOwners(1) {
		return nil, store.ErrNoOwner
	}
	v := s.broker.vhosts[s.vhostName]
	if v == nil {
		v = s.broker.createVhost(tx, s.vhostName)
	}
	d = v.newDestination(tx.NewID(), strings.Clone(name), kind)
	d.implicit = true
	if kind == ListKind {
		err = d.createList(tx)
	} else {
		err = d.createStream(tx, stream.Options{})
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

// EnsureStreamKey creates a stream as XADD does, unless it exists. The name may be any Redis key, so a stream that a
// Redis client made in one broker can be merged, imported or forwarded into another.
func (s *Session) EnsureStreamKey(tx *store.Tx, name string) error {
	if _, err := s.vhostFor(auth.MayConfigure, name); err != nil {
		return err
	}
	_, err := s.ensureKey(tx, name, StreamKind)
	return err
}

// DeleteKey deletes a key that was found for Drop, and reports whether it was still there.
func (d *Destination) DeleteKey(tx *store.Tx) bool {
	existed := !d.deleted
	d.delete(tx)
	return existed
}

// RenameKey renames a key that was found for Drop. If another key has the new name, that key is deleted. The renamed
// key's consumers in other protocols are ended.
func (s *Session) RenameKey(tx *store.Tx, d *Destination, name string) error {
	if err := cmp.Or(s.Permit(auth.MayRead, d.name), s.Permit(auth.MayWrite, name)); err != nil {
		return err
	}
	old, err := s.Key(tx, name, AnyKind, Drop)
	if err != nil || old == d {
		return err
	}
	if err := CheckKeyName("key", name); err != nil {
		return err
	}
	if d.inbound.count > 0 { // other protocols list and remove bindings by name
		if err := codec.CheckName("bound stream", name); err != nil {
			return err
		}
	}
	if old != nil {
		old.delete(tx)
	}
	d.endClients(tx, "renamed")
	s.broker.forwards.keepFarNames(tx, d)
	d.changed(tx)
	delete(d.vhost.destinations, d.name)
	d.vhost.ordered.destinations.remove(d)
	d.name = strings.Clone(name)
	d.register()
	if d.Stream != nil {
		d.Stream.Rename(tx, d.name)
		d.choosePolicyAgain(tx)
		d.vhost.routesChanged(tx)
	}
	d.saveKey(tx)
	d.changed(tx)
	return nil
}

// Expiry returns when a key expires, in Unix milliseconds, and whether it does.
func (d *Destination) Expiry(tx *store.Tx) (int64, bool) {
	return d.expires - tx.Skew(), d.expires != 0
}

// ExpireAt makes a key that was found for Drop expire at a time in Unix milliseconds. It deletes the key now if that
// time has passed.
func (d *Destination) ExpireAt(tx *store.Tx, wall int64) {
	if wall <= tx.Wall() {
		d.delete(tx)
		return
	}
	d.setExpiry(tx, min(wall, math.MaxInt64-max(tx.Skew(), 0))+tx.Skew())
}

// Persist undoes ExpireAt.
func (d *Destination) Persist(tx *store.Tx) { d.setExpiry(tx, 0) }

func (d *Destination) setExpiry(tx *store.Tx, steady int64) {
	d.expires = steady
	d.armExpiry(tx)
	d.saveKey(tx)
	d.changed(tx)
}

// Keys yields the keys of the session's database from a cursor on, oldest first, each with its own
// cursor. The first cursor is 0. The keys must not change meanwhile.
func (s *Session) Keys(tx *store.Tx, cursor int64) iter.Seq2[int64, *Destination] {
	return func(yield func(int64, *Destination) bool) {
		if v := s.broker.vhosts[s.vhostName]; v != nil {
			v.keys.AscendGreaterOrEqual(&Destination{target: target{id: cursor}}, func(d *Destination) bool {
				return d.expired(tx) || !s.May(auth.MaySee, d.name) || yield(d.id, d)
			})
		}
	}
}

// KeyName is a key as it was named at some moment.
type KeyName struct {
	Name string
	Kind Kind
}

// KeyNames returns up to count keys from a cursor on, and the next cursor, which is 0 at the end. To be quick it does
// not check rights: the caller must skip the keys that the session may not see.
func (s *Session) KeyNames(tx *store.Tx, cursor, count int64) (names []KeyName, next int64) {
	v := s.broker.vhosts[s.vhostName]
	if v == nil || !s.mayEnter(v.name) {
		return nil, 0
	}
	names = make([]KeyName, 0, min(count, int64(v.keys.Len())))
	v.keys.AscendGreaterOrEqual(&Destination{target: target{id: cursor}}, func(d *Destination) bool {
		switch {
		case d.expired(tx):
		case int64(len(names)) == count:
			next = d.id
		default:
			names = append(names, KeyName{d.name, d.Kind})
		}
		return next == 0
	})
	return names, next
}

// CountKeys returns how many keys a numbered database has, and how many of them will expire.
func (s *Session) CountKeys(database int) (keys, expiring int) {
	if v := s.broker.vhosts[databaseName(database)]; v != nil && s.mayEnter(v.name) {
		return v.keys.Len(), len(v.expiring)
	}
	return 0, 0
}

// Flush deletes the undeclared keys of the numbered databases from first up to, but not including, end. It deletes
// nothing if the session can see one of those keys and may not delete it.
func (s *Session) Flush(tx *store.Tx, first, end int) error {
	if err := s.permitVhost(s.vhostName); err != nil {
		return err
	}
	defer func(name string) { s.vhostName = name }(s.vhostName)
	var toDelete []*Destination
	for database := first; database < end; database++ {
		s.UseDatabase(database)
		for _, d := range s.Keys(tx, 0) {
			if !d.implicit {
				continue
			}
			if err := s.Permit(accessRights[Drop], d.name); err != nil {
				return err
			}
			toDelete = append(toDelete, d)
		}
	}
	s.broker.unindexMany(toDelete)
	for _, d := range toDelete {
		d.delete(tx)
	}
	return nil
}

// unindexMany prepares the deletion of many keys. If they are most of their vhost, it rebuilds the vhost's indexes
// without them. That is several times quicker than removing them one by one.
func (b *Broker) unindexMany(toDelete []*Destination) {
	routing := &b.routing
	routing.stamp++
	counts := map[*vhost]int{}
	for _, d := range toDelete {
		routing.firstVisit(&d.visited)
		counts[d.vhost]++
	}
	for v, count := range counts {
		if count < len(v.destinations)*2/3 {
			continue
		}
		all := v.destinations
		v.destinations, v.ordered.destinations = map[string]*Destination{}, index[*Destination]{}
		v.keys.Clear(false)
		for _, d := range all {
			if !routing.firstVisit(&d.visited) {
				continue
			}
			d.register()
			if d.Queue == nil {
				v.keys.ReplaceOrInsert(d)
			}
		}
	}
}
