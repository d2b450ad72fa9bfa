package resp

import (
	"math"
	"math/rand/v2"
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/route"
)

// anyKeys finds keys of any kind, leaving out those that do not exist.
func (c *connection) anyKeys(names []string, access core.Access) (found []*core.Destination, err error) {
	for _, name := range names {
		d, err := c.Session.Key(c.tx, name, core.AnyKind, access)
		if err != nil {
			return nil, err
		}
		if d != nil {
			found = append(found, d)
		}
	}
	return found, nil
}

func (c *connection) del(names []string) error {
	found, err := c.anyKeys(names, core.Drop)
	if err != nil {
		return err
	}
	deleted := 0
	for _, d := range found {
		if d.DeleteKey(c.tx) {
			deleted++
		}
	}
	c.count(deleted)
	return nil
}

func (c *connection) exists(names []string) error {
	found, err := c.anyKeys(names, core.Look)
	if err == nil {
		c.count(len(found))
	}
	return err
}

func (c *connection) keyType(args []string) error {
	switch d, err := c.Session.Key(c.tx, args[0], core.AnyKind, core.Look); {
	case err != nil:
		return err
	case d == nil:
		c.simple("none")
	default:
		c.simple(string(d.Kind))
	}
	return nil
}

func (c *connection) keys(args []string) error {
	if err := core.CheckPattern(args[0]); err != nil {
		return err
	}
	names, _ := c.Session.KeyNames(c.tx, 0, math.MaxInt64)
	return c.matchingKeys(names, args[0], "")
}

// matchingKeys writes the names that match a pattern and that the user may see. If kind is not empty, it writes only
// keys of that kind.
func (c *connection) matchingKeys(names []core.KeyName, pattern, kind string) error {
	start, n := c.mark(), 0
	return c.forEach(len(names), func(i int) {
		key := names[i]
		kindMatches := kind == "" || is(kind, string(key.Kind))
		if kindMatches && route.Glob(pattern, key.Name) && c.Session.May(auth.MaySee, key.Name) {
			c.bulk(key.Name)
			n++
		}
	}, func() { start.header('*', n) })
}

func (c *connection) scan(args []string) error {
	cursor, ok := parseIDPart(args[0])
	if !ok {
		return replyError("ERR invalid cursor")
	}
	pattern, kind, count := "*", "", int64(10)
	for o := (options{args[1:]}); o.more(); {
		var err error
		switch {
		case o.valued("count"):
			count, err = integer(o.next())
			if err == nil && count < 1 {
				err = errSyntax
			}
		case o.valued("match"):
			pattern = o.next()
			err = core.CheckPattern(pattern)
		case o.valued("type"):
			kind = o.next()
		default:
			err = errSyntax
		}
		if err != nil {
			return err
		}
	}
	names, next := c.Session.KeyNames(c.tx, int64(min(cursor, math.MaxInt64)), count)
	c.array(2)
	c.bulk(strconv.FormatInt(next, 10))
	return c.matchingKeys(names, pattern, kind)
}

// randomKey draws keys at random until it finds a key that the user may see.
func (c *connection) randomKey([]string) error {
	names, _ := c.Session.KeyNames(c.tx, 0, math.MaxInt64)
	return c.inSteps(func() error {
		if len(names) == 0 {
			c.null()
			return nil
		}
		i := rand.IntN(len(names))
		if name := names[i].Name; c.Session.May(auth.MaySee, name) {
			c.bulk(name)
			return nil
		}
		names[i], names = names[len(names)-1], names[:len(names)-1]
		return errMore
	})
}

func rename(replace bool) handler {
	return func(c *connection, args []string) error {
		d, err := c.existingKey(args[0], core.AnyKind, core.Drop)
		if err != nil {
			return err
		}
		if !replace {
			taken, err := c.Session.Key(c.tx, args[1], core.AnyKind, core.Look)
			if err != nil {
				return err
			}
			if taken != nil {
				c.int(0)
				return nil
			}
		}
		if err := c.Session.RenameKey(c.tx, d, args[1]); err != nil {
			return err
		}
		if replace {
			c.ok()
		} else {
			c.int(1)
		}
		return nil
	}
}

func (c *connection) existingKey(name string, kind core.Kind, access core.Access) (*core.Destination, error) {
	d, err := c.Session.Key(c.tx, name, kind, access)
	if d == nil && err == nil {
		err = errNoKey
	}
	return d, err
}

// timeScale is how a command of the EXPIRE or TTL family counts time.
type timeScale struct {
	unit     int64 // in milliseconds
	absolute bool
}

// expiryCondition is the options of EXPIRE.
type expiryCondition struct{ nx, xx, gt, lt bool }

func parseExpiryCondition(args []string) (cond expiryCondition, err error) {
	for o := (options{args}); o.more(); {
		switch {
		case o.flag("nx"):
			cond.nx = true
		case o.flag("xx"):
			cond.xx = true
		case o.flag("gt"):
			cond.gt = true
		case o.flag("lt"):
			cond.lt = true
		default:
			return cond, errorf("ERR Unsupported option %.128s", o.next())
		}
	}
	switch {
	case cond.nx && (cond.xx || cond.gt || cond.lt):
		err = replyError("ERR NX and XX, GT or LT options at the same time are not compatible")
	case cond.gt && cond.lt:
		err = replyError("ERR GT and LT options at the same time are not compatible")
	}
	return cond, err
}

func (cond expiryCondition) allows(when, old int64, expires bool) bool {
	if !expires {
		return !cond.xx && !cond.gt
	}
	return !cond.nx && (!cond.gt || when > old) && (!cond.lt || when < old)
}

func (scale timeScale) expire(c *connection, args []string) error {
	cond, err := parseExpiryCondition(args[2:])
	if err != nil {
		return err
	}
	n, err := integer(args[1])
	if err != nil {
		return err
	}
	var base int64
	if !scale.absolute {
		base = max(c.tx.Wall(), 0)
	}
	if n > (math.MaxInt64-base)/scale.unit || n < math.MinInt64/scale.unit {
		return errorf("ERR invalid expire time in '%s' command", c.current.spec.name)
	}
	d, err := c.Session.Key(c.tx, args[0], core.AnyKind, core.Drop)
	if err != nil {
		return err
	}
	when, allowed := base+n*scale.unit, false
	if d != nil {
		old, expires := d.Expiry(c.tx)
		allowed = cond.allows(when, old, expires)
		if allowed {
			d.ExpireAt(c.tx, when)
		}
	}
	c.bool(allowed)
	return nil
}

func (scale timeScale) ttl(c *connection, args []string) error {
	d, err := c.Session.Key(c.tx, args[0], core.AnyKind, core.Look)
	if err != nil {
		return err
	}
	if d == nil {
		c.int(-2)
		return nil
	}
	when, expires := d.Expiry(c.tx)
	if !scale.absolute {
		when -= c.tx.Wall()
	}
	if expires {
		c.int(when/scale.unit + 2*(when%scale.unit)/scale.unit) // rounded to the nearest unit
	} else {
		c.int(-1)
	}
	return nil
}

func (c *connection) persist(args []string) error {
	d, err := c.Session.Key(c.tx, args[0], core.AnyKind, core.Drop)
	if err != nil {
		return err
	}
	expires := false
	if d != nil {
		_, expires = d.Expiry(c.tx)
		if expires {
			d.Persist(c.tx)
		}
	}
	c.bool(expires)
	return nil
}

func (c *connection) dbSize([]string) error {
	keys, _ := c.Session.CountKeys(c.database)
	c.count(keys)
	return nil
}

func (c *connection) flushDB(args []string) error  { return c.flush(args, c.database, c.database+1) }
func (c *connection) flushAll(args []string) error { return c.flush(args, 0, core.Databases) }

func (c *connection) flush(args []string, from, to int) error {
	if len(args) > 1 || len(args) == 1 && !is(args[0], "sync") && !is(args[0], "async") {
		return errSyntax
	}
	if err := c.Session.Flush(c.tx, from, to); err != nil {
		return err
	}
	c.ok()
	return nil
}

func parseDatabase(text string) (int, error) {
	n, err := integer(text)
	if err == nil && (n < 0 || n >= core.Databases) {
		err = replyError("ERR DB index is out of range")
	}
	return int(n), err
}

func (c *connection) selectDB(args []string) error {
	n, err := parseDatabase(args[0])
	if err != nil {
		return err
	}
	c.database = n
	c.Session.UseDatabase(c.database)
	c.ok()
	return nil
}
