package auth

import (
	"cmp"
	"sort"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
)

// DefaultExchange is what permissions call the exchange whose name is empty.
const DefaultExchange = "amq.default"

// TopicRights are patterns of routing keys; broker.TopicRights explains them.
type TopicRights struct {
	Write string `opt:"write,always" help:"regular expression for the routing keys that the user may publish with; it may have {username}, {vhost} and {client_id}"`
	Read  string `opt:"read,always" help:"regular expression for the routing keys that the user may bind and subscribe to, with the same variables"`
}

// TopicPermission limits the routing keys that a user may use on one exchange.
type TopicPermission struct {
	User     string `opt:"user,always"`
	Vhost    string `opt:"vhost,always"`
	Exchange string `opt:"exchange,always"`
	TopicRights
}

// TopicGrant is a TopicPermission with the patterns compiled. A nil pattern matches nothing.
type TopicGrant struct {
	TopicPermission
	write, read *route.Pattern
}

type exchangeInVhost struct{ vhost, exchange string }

// IsOnDefaultExchange reports whether the permission names the default exchange, whose keys are not topics.
func (p TopicPermission) IsOnDefaultExchange() bool {
	return p.Exchange == "" || p.Exchange == DefaultExchange
}

// Compile turns the permission into a TopicGrant. compile is [route.CompileKeyPattern], or a cache in front of it.
func (p TopicPermission) Compile(compile func(string) (*route.Pattern, error)) (g *TopicGrant, err error) {
	if p.IsOnDefaultExchange() {
		return nil, fault.Invalid("a topic permission needs an exchange other than the default one, such as amq.topic")
	}
	if err := codec.CheckName("exchange", p.Exchange); err != nil {
		return nil, err
	}
	g = &TopicGrant{TopicPermission: p}
	if p.Write != "" {
		if g.write, err = compile(p.Write); err != nil {
			return nil, fault.Invalid("the write %v", err)
		}
	}
	if p.Read != "" {
		if g.read, err = compile(p.Read); err != nil {
			return nil, fault.Invalid("the read %v", err)
		}
	}
	return g, nil
}

// Allows reports whether the grant gives MayWrite or MayRead on a routing key. clientID is empty in a protocol that has
// none. A nil TopicGrant limits nothing.
func (g *TopicGrant) Allows(right Right, key, clientID string) bool {
	if g == nil {
		return true
	}
	pattern := g.read
	if right == MayWrite {
		pattern = g.write
	}
	return pattern != nil && pattern.MatchesWith(key, &route.Values{Username: asLevel(g.User), Vhost: g.Vhost, ClientID: asLevel(clientID)})
}

// LimitsWriting reports whether there may be a routing key that the user cannot publish with.
func (g *TopicGrant) LimitsWriting() bool { return g != nil && g.Write != ".*" }

// asLevel returns a name if it can be one level of a topic, and otherwise "", which matches nothing. A name with a slash
// would share its keys with the name that has a dot there, and a wildcard in a binding would stand for every name. The
// limit on the length keeps matching cheap.
func asLevel(name string) string {
	if name == "*" || name == "#" || name == "+" || len(name) > codec.MaxShortText || strings.Contains(name, "/") {
		return ""
	}
	return name
}

// TopicGrant returns the user's topic permission on an exchange. It returns nil if the user has none, or is nil.
func (u *User) TopicGrant(vhost, exchange string) *TopicGrant {
	if u == nil || len(u.topics) == 0 {
		return nil
	}
	return u.topics[exchangeInVhost{vhost, exchange}]
}

// TopicGrants returns the user's topic permissions in a vhost, or in all if vhost is empty, by vhost and exchange.
func (u *User) TopicGrants(vhost string) (found []*TopicGrant) {
	for _, g := range u.topics {
		if vhost == "" || g.Vhost == vhost {
			found = append(found, g)
		}
	}
	sort.Slice(found, func(i, j int) bool {
		return cmp.Or(strings.Compare(found[i].Vhost, found[j].Vhost), strings.Compare(found[i].Exchange, found[j].Exchange)) < 0
	})
	return found
}

func (u *User) addTopicGrant(g *TopicGrant) {
	if u.topics == nil {
		u.topics = map[exchangeInVhost]*TopicGrant{}
	}
	u.topics[exchangeInVhost{g.Vhost, g.Exchange}] = g
}

var (
	selectTopicGrants      = store.SQL("topic_permission.load", `SELECT user_id AS user, vhost_id AS vhost, exchange, write, read FROM topic_permission`)
	saveTopicGrant         = store.SQL("topic_permission.save", `INSERT OR REPLACE INTO topic_permission (user_id, vhost_id, exchange, write, read) VALUES (?, ?, ?, ?, ?)`)
	deleteTopicGrant       = store.SQL("topic_permission.delete", `DELETE FROM topic_permission WHERE user_id = ? AND vhost_id = ? AND exchange = ?`)
	deleteUserTopicGrants  = store.SQL("topic_permission.deleteUser", `DELETE FROM topic_permission WHERE user_id = ?`)
	deleteVhostTopicGrants = store.SQL("topic_permission.deleteVhost", `DELETE FROM topic_permission WHERE vhost_id = ?`)
)

func (all *Users) loadTopicGrants(tx *store.Tx, vhostName func(id int64) string) {
	type row struct {
		User, Vhost int64
		Exchange    string
		TopicRights
	}
	for _, r := range store.Select[row](tx, selectTopicGrants) {
		u, vhost := all.byID[r.User], vhostName(r.Vhost)
		if u == nil || vhost == "" {
			continue
		}
		p := TopicPermission{u.Name, vhost, r.Exchange, r.TopicRights}
		g, err := p.Compile(all.CompileKeyPattern)
		if err != nil {
			tx.Log.Error("a topic permission is damaged, and allows nothing until it is set again", "user", u.Name, "vhost", vhost, "exchange", r.Exchange)
			p.TopicRights = TopicRights{}
			g = &TopicGrant{TopicPermission: p}
		}
		u.addTopicGrant(g)
	}
}

// SetTopicGrant replaces a user's topic permission on an exchange.
func (*Users) SetTopicGrant(tx *store.Tx, u *User, vhostID int64, g *TopicGrant) {
	u.addTopicGrant(g)
	tx.Exec(saveTopicGrant, u.ID, vhostID, g.Exchange, g.Write, g.Read)
}

// DeleteTopicGrant deletes one of a user's topic permissions.
func (*Users) DeleteTopicGrant(tx *store.Tx, u *User, vhostID int64, g *TopicGrant) {
	delete(u.topics, exchangeInVhost{g.Vhost, g.Exchange})
	tx.Exec(deleteTopicGrant, u.ID, vhostID, g.Exchange)
}

func (u *User) forgetTopicGrants(vhost string) {
	for at := range u.topics {
		if at.vhost == vhost {
			delete(u.topics, at)
		}
	}
}
