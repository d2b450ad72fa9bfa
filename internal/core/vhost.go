package core

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// vhost is a namespace of exchanges and destinations. No message is routed from one vhost to another.
type vhost struct {
	broker       *Broker
	id           int64
	name         string
	options      VhostOptions
	exchanges    map[string]*Exchange
	destinations map[string]*Destination
	recorders    []*Destination
	keys         *btree.BTreeG[*Destination] // the streams and lists, by id
	expiring     map[*Destination]struct{}
	policies     policySet
	ordered      vhostIndexes
	mqtt         mqttState
	schedules    map[string]*schedule

	awaitingRoutes map[*Destination]struct{} // the queues in which dead letters wait
	reroute        store.Task
}

var (
	insertVhost = store.SQL("vhost.add", `INSERT INTO vhost (id, name) VALUES (?, ?)`)
	deleteVhost = store.SQL("vhost.delete", `DELETE FROM vhost WHERE id = ?`)

	deleteVhostPolicies = store.SQL("policy.delete-all", `DELETE FROM policy WHERE vhost_id = ?`)
)

// topicExchange is where MQTT clients and Redis's pub/sub publish and subscribe.
const topicExchange = "amq.topic"

type standardExchange struct{ name, kind string }

// standardExchanges are in every vhost.
var standardExchanges = []standardExchange{
	{"amq.direct", "direct"}, {"amq.fanout", "fanout"}, {"amq.topic", "topic"}, {"amq.headers", "headers"}, {"amq.match", "headers"},
}

// StandardExchangeType returns the type of an exchange that is in every vhost, and "" for any other name.
func StandardExchangeType(name string) string {
	if i := slices.IndexFunc(standardExchanges, func(x standardExchange) bool { return x.name == name }); i >= 0 {
		return standardExchanges[i].kind
	}
	return ""
}

func (b *Broker) newVhost(id int64, name string) *vhost {
	v := &vhost{broker: b, id: id, name: name, exchanges: map[string]*Exchange{}, destinations: map[string]*Destination{}}
	v.keys = btree.NewG(16, func(a, b *Destination) bool { return a.id < b.id })
	v.expiring = map[*Destination]struct{}{}
	return v
}

func (b *Broker) addVhost(id int64, name string) *vhost {
	v := b.newVhost(id, name)
	b.vhosts[name] = v
	b.vhostIndex.add(v)
	return v
}

func (b *Broker) createVhost(tx *store.Tx, name string) *vhost {
	v := b.addVhost(tx.NewID(), name)
	tx.Exec(insertVhost, v.id, name)
	v.createStandardExchanges(tx)
	return v
}

func (v *vhost) createStandardExchanges(tx *store.Tx) {
	for _, x := range standardExchanges {
		if v.exchanges[x.name] == nil {
			v.createExchange(tx, x.name, ExchangeOptions{Type: x.kind})
		}
	}
}

func noVhost(name string) error { return fault.New(message.ErrNotFound, "no vhost named %.255q", name) }

func (s *Session) vhost() (*vhost, error) {
	if err := s.permitVhost(s.vhostName); err != nil {
		return nil, err
	}
	return s.existingVhost()
}

func (s *Session) existingVhost() (*vhost, error) {
	if v := s.broker.vhosts[s.vhostName]; v != nil {
		return v, nil
	}
	return nil, noVhost(s.vhostName)
}

// vhostFor is vhost for an operation that needs a right on a name.
func (s *Session) vhostFor(right auth.Right, name string) (*vhost, error) {
	if right == auth.MaySee && s.sees(s.vhostName, name) {
		return s.existingVhost()
	}
	if err := s.Permit(right, name); err != nil {
		return nil, err
	}
	return s.existingVhost()
}

// vhostToDescribe is vhost for an operation that shows only what [Session.sees] allows.
func (s *Session) vhostToDescribe() (*vhost, error) {
	if s.hasTag(auth.MonitoringTag) {
		return s.existingVhost()
	}
	return s.vhost()
}

// DeleteVhost deletes a vhost with all that is in it, and ends the other sessions there.
func (s *Session) DeleteVhost(tx *store.Tx, name string) error {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	v := s.broker.vhosts[name]
	if v == nil {
		return noVhost(name)
	}
	if name == DefaultVhost {
		return fault.New(message.ErrDenied, "the default vhost cannot be deleted")
	}
	for _, other := range s.broker.sessionsInOrder() {
		if other != s && other.vhostName == name {
			other.End(tx, fault.New(message.ErrClosed, "vhost %q was deleted", name))
		}
	}
	v.dropMQTT(tx)
	v.dropSchedules(tx)
	s.broker.removeVhost(tx, v)
	tx.Cancel(&v.policies.spread)
	tx.Exec(deleteVhostPolicies, v.id)
	delete(s.broker.vhosts, name)
	s.broker.vhostIndex.remove(v)
	s.broker.users.RevokeAll(tx, v.id, v.name)
	tx.Exec(deleteVhost, v.id)
	return nil
}

// Vhosts returns the sorted names of the vhosts that the session may enter or monitor.
func (s *Session) Vhosts() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.broker.vhosts)), func(name string) bool {
		return !s.mayEnterOrMonitor(name)
	})
}

func byName[T any](named map[string]*T) []*T {
	all := make([]*T, 0, len(named))
	for _, name := range slices.Sorted(maps.Keys(named)) {
		all = append(all, named[name])
	}
	return all
}

const reservedPrefix = "amq."

// ErrReservedName is wrapped by the error for a new name that starts with amq. It wraps [message.ErrDenied].
var ErrReservedName = fault.New(message.ErrDenied, "the name is reserved")

func checkUnreservedName(what, name string) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return fault.New(ErrReservedName, "%s name %.255q starts with the reserved %q", what, name, reservedPrefix)
	}
	return codec.CheckName(what, name)
}

// GenerateName returns a name, with this prefix, that no one can guess.
func GenerateName(prefix string) string { return prefix + rand.Text() }
