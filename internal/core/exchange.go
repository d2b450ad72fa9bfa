package core

import (
	"cmp"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// ExchangeOptions are an exchange's settings; broker.ExchangeOptions explains them.
type ExchangeOptions struct {
	Type       string `opt:"type" help:"direct (the default), fanout, topic or headers"`
	Transient  bool   `opt:"transient" help:"drop the exchange when the broker restarts"`
	AutoDelete bool   `opt:"auto-delete" help:"drop the exchange when its last binding goes"`
	Internal   bool   `opt:"internal" help:"take messages only from other exchanges"`
	Alternate  string `opt:"alternate" help:"exchange that gets the messages which match no binding"`
	Delayed    bool   `opt:"delayed" help:"route a delayed message when it is due, not when it is published"`
}

// ExchangeInfo describes an exchange.
type ExchangeInfo struct {
	Name     string `opt:"name,always"`
	Bindings int    `opt:"bindings,always"`
	Policy   string `opt:"policy"`
	ExchangeOptions
	// Waiting is how many messages a delayed exchange holds until they are due.
	Waiting int64 `opt:"waiting"`
}

// Exchange routes messages by its bindings.
type Exchange struct {
	target
	options     ExchangeOptions
	alternate   string // the alternate in force: from the exchange's options, or else from its policy
	table       route.Table[*binding]
	bindings    map[bindingKey]*binding
	outbound    bindingList // the same bindings, newest first
	subscribers []*Consumer

	sortedPartitions []*binding // the cache of the method partitions; nil after a change of the bindings
}

var (
	insertExchange = store.SQL("exchange.add", `INSERT INTO exchange (id, vhost_id, name, options) VALUES (?, ?, ?, ?)`)
	deleteExchange = store.SQL("exchange.delete", `DELETE FROM exchange WHERE id = ?`)
)

var errDefaultExchange = fault.New(message.ErrDenied, "the default exchange cannot be declared, deleted, bound or subscribed to")

func (v *vhost) addExchange(id int64, name string, options ExchangeOptions) *Exchange {
	x := &Exchange{
		target: target{vhost: v, id: id, name: name}, options: options, alternate: options.Alternate,
		table: route.New[*binding](options.Type), bindings: map[bindingKey]*binding{},
	}
	v.exchanges[name], v.broker.exchanges[id] = x, x
	v.ordered.exchanges.add(x)
	return x
}

func (v *vhost) createExchange(tx *store.Tx, name string, options ExchangeOptions) *Exchange {
	x := v.addExchange(tx.NewID(), name, options)
	tx.Exec(insertExchange, x.id, v.id, name, option.JSON(options))
	v.chooseFirstPolicy(tx, x)
	v.routesChanged(tx)
	return x
}

func (s *Session) exchange(right auth.Right, name string) (*Exchange, error) {
	v, err := s.vhostFor(right, name)
	if err != nil {
		return nil, err
	}
	if name == "" {
		return nil, errDefaultExchange
	}
	if x := v.exchanges[name]; x != nil {
		return x, nil
	}
	return nil, noExchange(name)
}

func noExchange(name string) error {
	return fault.New(message.ErrNotFound, "no exchange named %.255q", name)
}

// KnowsExchangeType reports whether exchanges can be of this type.
func KnowsExchangeType(kind string) bool { return route.New[*binding](kind) != nil }

func (o ExchangeOptions) check() error {
	if !KnowsExchangeType(o.Type) {
		return fault.Invalid("type %.64q is not direct, fanout, topic or headers", o.Type)
	} else if o.Alternate != "" {
		return codec.CheckName("alternate exchange", o.Alternate)
	}
	return nil
}

// DeleteExchange deletes an exchange and its bindings.
func (s *Session) DeleteExchange(tx *store.Tx, name string, ifUnused bool) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return fault.New(message.ErrDenied, "the standard exchange %.255q cannot be deleted", name)
	}
	x, err := s.exchange(auth.MayConfigure, name)
	if err != nil {
		return err
	}
	if ifUnused && len(x.bindings) > 0 {
		return fault.New(message.ErrConflict, "exchange %q has bindings", name)
	}
	x.delete(tx)
	return nil
}

func (x *Exchange) delete(tx *store.Tx) {
	if !x.deleted {
		x.vhost.broker.remove(tx, x.unlink(tx))
	}
}

// unlink makes the exchange unreachable, and returns what is left to remove.
func (x *Exchange) unlink(tx *store.Tx) removal {
	if v := x.vhost; v.exchanges[x.name] == x {
		delete(v.exchanges, x.name)
		v.ordered.exchanges.remove(x)
	}
	delete(x.vhost.broker.exchanges, x.id)
	x.target.unlink(tx)
	for len(x.subscribers) > 0 {
		x.subscribers[len(x.subscribers)-1].end(tx, fault.New(message.ErrNotFound, "exchange %q was deleted", x.name))
	}
	return removal{id: x.id, exchange: x}
}

// Info describes the exchange, with the alternate that is in force.
func (x *Exchange) Info() ExchangeInfo {
	options := x.options
	options.Alternate = x.alternate
	return ExchangeInfo{x.name, len(x.bindings), cmp.Or(x.policy, noSettings).Name, options, x.vhost.broker.schedule.Count(x.id)}
}

// Exchange describes one exchange.
func (s *Session) Exchange(name string) (ExchangeInfo, error) {
	x, err := s.exchange(auth.MaySee, name)
	if err != nil {
		return ExchangeInfo{}, err
	}
	return x.Info(), nil
}
