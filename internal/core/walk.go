package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

const (
	// sliceWork is how many items a walk visits in one batch. That takes about a millisecond.
	sliceWork = 2048
	// bytesPerWork makes a long name, or a large table of arguments, count as several items.
	bytesPerWork = 64
	// groupWork is how many items a stream's group counts as, since finding its lag may search the file.
	groupWork = 16
	// countedPerWork is how many rows count as one item, when they are counted to leave deleted entries out of a lag.
	countedPerWork = 16
)

// walk iterates over indexes, one slice in each batch. Between slices it keeps only keys, so anything may change
// meanwhile.
type walk struct {
	// These say where the next slice starts.
	vhost           string
	part            int
	from            indexKey
	groups, offsets readersLeft

	// These fields are valid only while a slice runs.
	tx      *store.Tx
	session *Session
	work    int
	paused  bool
}

// slice runs resume with a fresh allowance of work, and reports whether the walk has paused before its end.
func (w *walk) slice(tx *store.Tx, s *Session, resume func() error) (more bool, err error) {
	w.tx, w.session, w.work, w.paused = tx, s, 0, false
	err = resume()
	tx.Charge(w.work, 0)
	return w.paused, err
}

// proceed counts one more item and returns true, or pauses the walk if the slice has done enough.
func (w *walk) proceed() bool {
	w.paused = w.work >= sliceWork
	w.work++
	return !w.paused
}

// walkIndex visits the items with this name, or all items if the name is empty.
func walkIndex[T indexed](w *walk, x *index[T], name string, visit func(T)) {
	if w.from.name < name {
		w.from = indexKey{name: name}
	}
	for item := range x.from(w.from) {
		w.from = item.indexKey()
		if name != "" && w.from.name != name || !w.proceed() {
			return
		}
		visit(item)
		w.work += len(w.from.name) / bytesPerWork
		if w.paused { // visit has paused inside the item, so the next slice visits it again
			return
		}
	}
}

// inTurn runs the parts of a walk one after another. Each part has at most one walkIndex.
func (w *walk) inTurn(parts ...func()) {
	for ; w.part < len(parts); w.part++ {
		parts[w.part]()
		if w.paused {
			return
		}
		w.from = indexKey{}
	}
}

// Scope says what a listing covers. A listing shows what the session has any right on. It shows a monitoring user
// everything.
type Scope struct {
	// An empty Vhost or Name chooses all.
	Vhost, Name string
	// DefaultExchange includes the default exchange, under the name amq.default, and its implicit binding to every
	// queue and stream.
	DefaultExchange bool

	own      bool  // see OwnVhost
	declared bool  // leave out the exchanges and bindings that no client can declare
	before   int64 // unless 0, leave out whatever has this id or a later one
}

// OwnVhost is the scope of the session's vhost.
var OwnVhost = Scope{own: true}

func (sc Scope) showsDefaultExchange(asked string) bool {
	return sc.DefaultExchange && (asked == "" || asked == auth.DefaultExchange)
}

func (sc Scope) covers(id int64) bool { return sc.before == 0 || id < sc.before }

// shows reports whether the session may see a queue, a stream, a list or an exchange.
func (sc Scope) shows(s *Session, t *target) bool {
	return !t.deleted && sc.covers(t.id) && s.sees(t.vhost.name, t.name)
}

// permit checks that the session may list the scope. It returns the one vhost that the scope covers, or "" for all.
func (sc Scope) permit(s *Session) (vhostName string, err error) {
	switch {
	case sc.own:
		sc.Vhost = s.vhostName
		err = s.permitVhost(sc.Vhost)
	case sc.Vhost == "":
		return "", s.RequireLogin()
	case sc.Name != "":
		err = s.permitIn(sc.Vhost, auth.MaySee, sc.Name)
	default:
		err = s.permitVhost(sc.Vhost)
	}
	if err != nil && !s.hasTag(auth.MonitoringTag) {
		return "", err
	} else if s.broker.vhosts[sc.Vhost] == nil {
		return "", noVhost(sc.Vhost)
	}
	return sc.Vhost, nil
}

// eachVhost visits the vhosts of a scope that the session may enter or monitor, by name. If the walk pauses inside a
// vhost, the next slice visits that vhost again.
func (w *walk) eachVhost(sc Scope, visit func(*vhost)) error {
	s := w.session
	only, err := sc.permit(s)
	if err != nil {
		return err
	}
	for v := range s.broker.vhostIndex.from(indexKey{name: cmp.Or(only, w.vhost)}) {
		if only != "" && v.name != only {
			break
		}
		if v.name != w.vhost {
			w.vhost, w.part, w.from = v.name, 0, indexKey{}
		}
		if w.proceed() && sc.covers(v.id) && s.mayEnterOrMonitor(v.name) {
			visit(v)
		}
		if w.paused {
			break
		}
	}
	return nil
}

func (s *Session) mayEnterOrMonitor(vhost string) bool {
	return s.mayEnter(vhost) || s.hasTag(auth.MonitoringTag)
}

// destinationsIn visits the queues, streams and lists of a vhost that a scope shows, by name.
func (w *walk) destinationsIn(v *vhost, sc Scope, visit func(*Destination)) {
	walkIndex(w, &v.ordered.destinations, sc.Name, func(d *Destination) {
		if sc.shows(w.session, &d.target) {
			visit(d)
		}
		w.work += len(d.arguments) / bytesPerWork
	})
}

// exchangesIn is destinationsIn for exchanges.
func (w *walk) exchangesIn(v *vhost, sc Scope, visit func(*Exchange)) {
	walkIndex(w, &v.ordered.exchanges, sc.Name, func(x *Exchange) {
		if sc.shows(w.session, &x.target) {
			visit(x)
		}
		w.work += len(x.arguments) / bytesPerWork
	})
}

// readersLeft are the names of the groups, or of the named consumers, that are yet to be visited in one stream.
type readersLeft struct {
	stream int64
	names  []string
}

// readersIn visits the readers of a stream that names returns. The walk may pause among them.
func (w *walk) readersIn(d *Destination, left *readersLeft, names func() []string, visit func(name string)) {
	if d.Stream == nil {
		return
	}
	if left.stream != d.id {
		*left = readersLeft{d.id, names()}
	}
	for ; len(left.names) > 0 && w.proceed(); left.names = left.names[1:] {
		counted := d.Stream.RowsCounted()
		visit(left.names[0])
		w.work += int(d.Stream.RowsCounted()-counted)/countedPerWork + (len(d.name)+len(left.names[0]))/bytesPerWork
	}
}

// groupsIn visits the groups of a stream, by name.
func (w *walk) groupsIn(d *Destination, visit func(stream.GroupInfo)) {
	w.readersIn(d, &w.groups, d.Stream.GroupNames, func(name string) {
		if g := d.Stream.Group(name); g != nil {
			w.work += groupWork
			visit(g.Info(w.tx))
		}
	})
}

// offsetsIn visits the named consumers of a stream, by name.
func (w *walk) offsetsIn(d *Destination, visit func(stream.OffsetInfo)) {
	w.readersIn(d, &w.offsets, d.Stream.ConsumerNames, func(name string) {
		if info, found := d.Stream.DescribeOffset(w.tx, name); found {
			visit(info)
		}
	})
}

// maxSortedPerSlice is the most bindings or consumers of one name that are sorted again for each slice. If a name has
// more, the walk filters the index of the whole vhost instead.
const maxSortedPerSlice = 1024

// BindingFilter chooses bindings by their ends. An empty name chooses all.
type BindingFilter struct{ Source, Destination string }

// bindingsIn visits a vhost's bindings, by exchange and then by age. It skips a binding unless the scope shows both its
// ends.
func (w *walk) bindingsIn(v *vhost, sc Scope, filter BindingFilter, visit func(*binding)) {
	walkIndex(w, v.bindingsTo(filter.Destination), filter.Source, func(b *binding) {
		w.work += (len(b.key.key) + len(b.key.argumentID)) / bytesPerWork
		chosen := sc.covers(b.id) && (filter.Destination == "" || filter.Destination == b.key.target.name)
		if chosen && sc.shows(w.session, &b.source.target) && sc.shows(w.session, b.key.target) {
			visit(b)
		}
	})
}

// bindingsTo returns an index with the bindings that lead to a name, and perhaps others.
func (v *vhost) bindingsTo(name string) *index[*binding] {
	var toQueue, toExchange bindingList
	if d := v.destinations[name]; d != nil {
		toQueue = d.inbound
	}
	if x := v.exchanges[name]; x != nil {
		toExchange = x.inbound
	}
	if name == "" || toQueue.count+toExchange.count > maxSortedPerSlice {
		return &v.ordered.bindings
	}
	few := new(index[*binding])
	for b := range toQueue.all(inbound) {
		few.add(b)
	}
	for b := range toExchange.all(inbound) {
		few.add(b)
	}
	return few
}

// consumersFrom is bindingsTo for the consumers of a queue, a stream or an exchange.
func (v *vhost) consumersFrom(name string) *index[*Consumer] {
	var ofQueue, ofExchange []*Consumer
	if d := v.destinations[name]; d != nil {
		ofQueue = d.consumers
	}
	if x := v.exchanges[name]; x != nil {
		ofExchange = x.subscribers
	}
	if name == "" || len(ofQueue)+len(ofExchange) > maxSortedPerSlice {
		return &v.ordered.consumers
	}
	few := new(index[*Consumer])
	for _, c := range ofQueue {
		few.add(c)
	}
	for _, c := range ofExchange {
		few.add(c)
	}
	return few
}
