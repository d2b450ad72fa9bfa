package resp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// defaultUser is the user of a client that gives no user name.
const defaultUser = "default"

func (c *connection) ping(args []string) error {
	switch {
	case len(args) > 1:
		return errArity("ping")
	case !c.resp3 && c.subscribed():
		c.bulks([]string{"pong", strings.Join(args, "")})
	case len(args) == 1:
		c.bulk(args[0])
	default:
		c.raw("+PONG\r\n")
	}
	return nil
}

func (c *connection) echo(args []string) error {
	c.bulk(args[0])
	return nil
}

func (c *connection) quit([]string) error {
	c.quitting = true
	c.ok()
	return nil
}

func (c *connection) reset([]string) error {
	c.forgetState()
	c.resp3, c.muted, c.Session.Label, c.database = false, false, "", 0
	c.Session.UseDatabase(0)
	c.Session.Logout(c.tx)
	c.simple("RESET")
	return nil
}

func (c *connection) login(user, password string) error {
	if c.executing() { // a login may have to wait, and a transaction cannot
		return replyError("ERR logging in is not allowed inside MULTI")
	}
	if c.secret == nil {
		c.secret = core.NewSecret(password)
	}
	err := c.Session.Login(c.tx, user, c.secret)
	c.notYet = core.AsNotYet(err)
	if c.notYet != nil {
		return errBlocked
	}
	c.secret = nil
	if errors.Is(err, core.ErrLogin) {
		return replyError("WRONGPASS invalid username-password pair or user is disabled.")
	}
	return err
}

func (c *connection) user() string { return cmp.Or(c.Session.User(), defaultUser) }

func (c *connection) auth(args []string) (err error) {
	switch len(args) {
	case 1:
		err = c.login(defaultUser, args[0])
	case 2:
		err = c.login(args[0], args[1])
	default:
		err = errSyntax
	}
	if err == nil {
		c.ok()
	}
	return err
}

func (c *connection) hello(args []string) error {
	o, resp3, name := options{args}, c.resp3, c.Session.Label
	if o.more() {
		version, ok := parseInt(o.next())
		if !ok {
			return replyError("ERR Protocol version is not an integer or out of range")
		}
		resp3 = version == 3
		if !resp3 && version != 2 {
			return replyError("NOPROTO unsupported protocol version")
		}
	}
	var credentials []string
	for o.more() {
		switch {
		case o.take("auth", 2):
			credentials = []string{o.next(), o.next()}
		case o.valued("setname"):
			name = o.next()
		default:
			if credentials != nil { // do not echo the option, which may be the rest of a password
				return replyError("ERR Syntax error in the HELLO option after AUTH")
			}
			return errorf("ERR Syntax error in HELLO option '%.128s'", o.next())
		}
	}
	err := checkLabel("Client names", name)
	if err == nil && credentials != nil {
		err = c.login(credentials[0], credentials[1])
	} else if err == nil && c.Session.RequireLogin() != nil {
		err = replyError("NOAUTH HELLO must be called with the client already authenticated, or with AUTH user password")
	}
	if err != nil {
		return err
	}
	c.resp3, c.Session.Label = resp3, name
	c.pairs(7)
	c.namedBulk("server", "redis")
	c.namedBulk("version", redisVersion)
	c.namedInt("proto", c.protocol())
	c.namedInt("id", c.Session.ID)
	c.namedBulk("mode", "standalone")
	c.namedBulk("role", "master")
	c.bulk("modules")
	c.array(0)
	return nil
}

func (c *connection) protocol() int64 {
	if c.resp3 {
		return 3
	}
	return 2
}

// checkLabel refuses a client's name or library label if it would break the lines of CLIENT LIST.
func checkLabel(what, label string) error {
	if strings.ContainsFunc(label, func(r rune) bool { return r < '!' || r > '~' }) {
		return errorf("ERR %s cannot contain spaces, newlines or special characters.", what)
	}
	return core.CheckKeyName("client", label)
}

func (c *connection) setLabel(label *string, what, value string) error {
	err := checkLabel(what, value)
	if err == nil {
		*label = value
		c.ok()
	}
	return err
}

func (c *connection) setName(args []string) error {
	return c.setLabel(&c.Session.Label, "Client names", args[0])
}

func (c *connection) setInfo(args []string) error {
	switch {
	case is(args[0], "lib-name"):
		return c.setLabel(&c.library, args[0], args[1])
	case is(args[0], "lib-ver"):
		return c.setLabel(&c.libraryVersion, args[0], args[1])
	}
	return errorf("ERR Unrecognized option '%.128s'", args[0])
}

func (c *connection) getName([]string) error {
	if c.Session.Label == "" {
		c.null()
	} else {
		c.bulk(c.Session.Label)
	}
	return nil
}

func (c *connection) clientID([]string) error {
	c.int(c.Session.ID)
	return nil
}

func (c *connection) clientReply(args []string) error {
	switch {
	case c.executing():
		return replyError("ERR CLIENT REPLY is not allowed inside MULTI")
	case is(args[0], "on"):
		c.muted = false
		c.ok()
	case is(args[0], "off"):
		c.muted = true
	case is(args[0], "skip"):
		c.skipNext = true
	default:
		return errSyntax
	}
	return nil
}

// describe returns a line of CLIENT LIST. It includes the sizes of Redis's own buffers as zeros, because clients parse
// them.
func (c *connection) describe(now int64) string {
	flags, queued, last, idle := "", -1, "NULL", time.Since(c.opened).Milliseconds()
	if c.subscribed() {
		flags += "P"
	}
	if c.transaction != nil {
		flags, queued = flags+"x", len(c.transaction.commands)
	}
	if c.blocked != nil {
		flags += "b"
	}
	if c.last != nil {
		last, idle = c.last.name, now-c.lastAt
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d watch=%d "+
		"qbuf=0 qbuf-free=0 argv-mem=0 obl=0 oll=0 omem=%d tot-mem=%d cmd=%s user=%s resp=%d lib-name=%s lib-ver=%s tot-cmds=%d\n",
		c.Session.ID, c.Session.Address, c.local, c.Session.Label, c.age(), idle/1000, cmp.Or(flags, "N"), c.database,
		len(c.topics[core.ChannelTopic]), len(c.topics[core.PatternTopic]), len(c.topics[core.ShardTopic]), queued, c.watch.Len(),
		c.Backlog(), c.Backlog(), last, c.user(), c.protocol(), c.library, c.libraryVersion, c.ran)
}

func (c *connection) age() int64 { return int64(time.Since(c.opened).Seconds()) }

func (c *connection) clientInfo([]string) error {
	c.verbatim(c.describe(c.tx.Now()))
	return nil
}

// filter selects clients for CLIENT LIST, KILL and UNBLOCK.
type filter func(*connection) bool

func ofType(name string) (filter, error) {
	switch {
	case is(name, "normal") || is(name, "pubsub"):
		return func(c *connection) bool { return c.subscribed() == is(name, "pubsub") }, nil
	case is(name, "master") || is(name, "replica") || is(name, "slave"):
		return func(*connection) bool { return false }, nil
	}
	return nil, errorf("ERR Unknown client type '%.128s'", name)
}

func withID(texts ...string) (filter, error) {
	ids := map[int64]bool{}
	for _, text := range texts {
		id, err := atLeast(text, 1, "ERR Invalid client ID")
		if err != nil {
			return nil, err
		}
		ids[id] = true
	}
	return func(c *connection) bool { return ids[c.Session.ID] }, nil
}

func (c *connection) chosenClients(filters ...filter) []*connection {
	return slices.DeleteFunc(c.server.clients(), func(other *connection) bool {
		return !c.Session.Oversees(other.Session) || slices.ContainsFunc(filters, func(f filter) bool { return f != nil && !f(other) })
	})
}

func (c *connection) clientList(args []string) (err error) {
	var chosen filter
	switch o := (options{args}); {
	case len(args) == 2 && o.flag("type"):
		chosen, err = ofType(o.next())
	case o.valued("id"):
		chosen, err = withID(o.rest...)
	case o.more():
		err = errSyntax
	}
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, other := range c.chosenClients(chosen) {
		lines.WriteString(other.describe(c.tx.Now()))
	}
	c.verbatim(lines.String())
	return nil
}

func (c *connection) parseKillFilters(args []string) (filters []filter, err error) {
	skipMe, latest := true, map[string]filter{} // as in Redis, a filter replaces an earlier one of its kind
	for pair := range slices.Chunk(args, 2) {
		var f filter
		switch name, value := pair[0], pair[len(pair)-1]; {
		case len(pair) < 2:
			err = errSyntax
		case is(name, "id"):
			f, err = withID(value)
		case is(name, "type"):
			f, err = ofType(value)
		case is(name, "addr"):
			f = func(c *connection) bool { return c.Session.Address == value }
		case is(name, "laddr"):
			f = func(c *connection) bool { return c.local.String() == value }
		case is(name, "user"):
			f = func(c *connection) bool { return c.user() == value }
		case is(name, "maxage"):
			var age int64
			age, err = atLeast(value, 1, "ERR maxage should be greater than 0")
			f = func(c *connection) bool { return c.age() >= age }
		case is(name, "skipme") && (is(value, "yes") || is(value, "no")):
			skipMe = is(value, "yes")
		default:
			err = errSyntax
		}
		if err != nil {
			return nil, err
		}
		latest[strings.ToLower(pair[0])] = f
	}
	filters = slices.Collect(maps.Values(latest))
	return append(filters, func(other *connection) bool { return other != c || !skipMe }), nil
}

func (c *connection) clientKill(args []string) error {
	byAddress := len(args) == 1
	if byAddress {
		args = []string{"addr", args[0], "skipme", "no"}
	}
	filters, err := c.parseKillFilters(args)
	if err != nil {
		return err
	}
	killed := c.chosenClients(filters...)
	for _, other := range killed {
		if other == c {
			c.quitting = true
		} else {
			other.Session.End(c.tx, fault.New(message.ErrClosed, "client %d killed this connection", c.Session.ID))
		}
	}
	switch {
	case !byAddress:
		c.count(len(killed))
	case len(killed) == 0:
		return replyError("ERR No such client")
	default:
		c.ok()
	}
	return nil
}

func (c *connection) clientUnblock(args []string) error {
	var reason error
	switch {
	case len(args) > 2:
		return c.errSubcommand()
	case len(args) == 2 && is(args[1], "error"):
		reason = replyError("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	case len(args) == 2 && !is(args[1], "timeout"):
		return replyError("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, err := integer(args[0])
	if err != nil {
		return err
	}
	waiting := c.chosenClients(func(other *connection) bool { return other.Session.ID == id && other.blocked != nil })
	for _, other := range waiting {
		other.unblock(c.tx, reason)
	}
	c.count(len(waiting))
	return nil
}

func (c *connection) time([]string) error {
	now := c.tx.Wall()
	c.bulks([]string{strconv.FormatInt(now/1000, 10), strconv.FormatInt(now%1000*1000, 10)})
	return nil
}
