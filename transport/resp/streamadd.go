package resp

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// approximateLimit is the most entries that a trim with ~ removes, unless the command gives a LIMIT.
const approximateLimit = 10_000

// trimming is the options that XADD and XTRIM share.
type trimming struct {
	wanted, approximate, limited bool
	policy                       stream.References
	hasPolicy                    bool
	keep, limit                  int64
	upTo                         message.ID
}

// referencePolicy consumes KEEPREF, DELREF or ACKED.
func (o *options) referencePolicy() (stream.References, bool) {
	switch {
	case o.flag("keepref"):
		return stream.KeepReferences, true
	case o.flag("delref"):
		return stream.DropReferences, true
	case o.flag("acked"):
		return stream.RespectReferences, true
	}
	return stream.KeepReferences, false
}

// parseOption consumes the next argument if it is a trimming option, and reports whether it was.
func (t *trimming) parseOption(o *options) (found bool, err error) {
	byLength := o.valued("maxlen")
	switch {
	case byLength || o.valued("minid"):
		return true, t.parseThreshold(o, byLength)
	case o.valued("limit"):
		t.limited = true
		t.limit, err = notNegative(o.next(), "ERR The LIMIT argument must be >= 0.")
		return true, err
	case !t.hasPolicy:
		t.policy, t.hasPolicy = o.referencePolicy()
		return t.hasPolicy, nil
	}
	return false, nil
}

func (t *trimming) parseThreshold(o *options, byLength bool) (err error) {
	if t.wanted {
		return replyError("ERR syntax error, MAXLEN and MINID options at the same time are not compatible")
	}
	t.wanted, t.approximate = true, o.valued("~")
	if !t.approximate {
		o.valued("=")
	}
	if byLength {
		t.upTo = maxID
		t.keep, err = notNegative(o.next(), "ERR The MAXLEN argument must be >= 0.")
		return err
	}
	lowest, err := parseID(o.next())
	if lowest != (message.ID{}) {
		t.upTo = previousID(lowest)
	}
	return err
}

func (t *trimming) check() error {
	switch {
	case t.limit > 0 && !t.wanted:
		return replyError("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy")
	case t.limited && !t.approximate:
		return replyError("ERR syntax error, LIMIT cannot be used without the special ~ option")
	case t.approximate && !t.limited:
		t.limit = approximateLimit
	}
	return nil
}

// trim trims a stream, and then writes the reply. For XADD that is the id in added. For XTRIM, added is the zero id,
// and the reply is the number of entries removed.
func (c *connection) trim(d *core.Destination, t *trimming, added message.ID) error {
	answer := func(removed int64) {
		if added == (message.ID{}) {
			c.int(removed)
		} else {
			c.id(added)
		}
	}
	first, done := d.Stream.Trim(c.tx, t.keep, t.upTo, unlimited(t.limit), t.policy)
	if done {
		answer(first)
		return nil
	}
	removed := first
	return c.inSteps(func() error {
		n, done := d.Stream.Trim(c.tx, t.keep, t.upTo, unlimited(t.limit)-removed, t.policy)
		removed += n
		if !done {
			return errMore
		}
		answer(removed)
		return nil
	}, d)
}

func (c *connection) xtrim(args []string) error {
	var t trimming
	for o := (options{args[1:]}); o.more(); {
		if found, err := t.parseOption(&o); err != nil {
			return err
		} else if !found {
			return errSyntax
		}
	}
	if err := t.check(); err != nil {
		return err
	}
	if !t.wanted {
		return replyError("ERR syntax error, XTRIM must be called with a trimming strategy")
	}
	d, err := c.Session.Key(c.tx, args[0], core.StreamKind, core.Write)
	if d != nil {
		return c.trim(d, &t, message.ID{})
	}
	if err == nil {
		c.int(0)
	}
	return err
}

// xaddRequest is a parsed XADD.
type xaddRequest struct {
	core.NewEntry
	trimming trimming
	err      error
}

func parseXadd(args []string) *xaddRequest {
	a := &xaddRequest{}
	o := options{args[1:]}
	a.err = a.parseOptions(&o)
	if a.err == nil {
		a.err = a.trimming.check()
	}
	switch {
	case a.err != nil:
	case a.Token != nil && a.HasMs:
		a.err = replyError("ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs")
	case len(o.rest) < 2 || len(o.rest)%2 != 0:
		a.err = errArity("xadd")
	case a.HasSeq && a.ID == message.ID{}:
		a.err = replyError("ERR The ID specified in XADD must be greater than 0-0")
	default:
		a.Message, a.Trims = newEntry(args[0], o.rest), a.trimming.wanted
		if a.Token != nil && a.Token.Name == "" {
			a.Token.Name = digest(o.rest)
		}
	}
	return a
}

// parseOptions consumes the options and the id, which come before the fields.
func (a *xaddRequest) parseOptions(o *options) error {
	for o.more() && !o.flag("*") {
		found, err := a.trimming.parseOption(o)
		switch {
		case found:
		case o.flag("nomkstream"):
			a.OnlyIfExists = true
		case o.valued("idmpauto"):
			err = a.setToken("IDMPAUTO", stream.Token{Producer: o.next()})
		case o.take("idmp", 2):
			err = a.setToken("IDMP", stream.Token{Producer: o.next(), Name: o.next()})
			if err == nil && a.Token.Name == "" {
				err = replyError("ERR syntax error, IDMP requires a non-empty idempotent ID")
			}
		default:
			text, automatic := strings.CutSuffix(o.next(), "-*")
			if automatic && strings.Contains(text, "-") {
				return errBadID
			}
			a.ID, err = parseID(text)
			a.HasMs, a.HasSeq = true, !automatic
			return err
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *xaddRequest) setToken(option string, token stream.Token) error {
	switch {
	case a.Token != nil:
		return replyError("ERR syntax error, IDMP/IDMPAUTO specified multiple times")
	case token.Producer == "":
		return errorf("ERR syntax error, %s requires a non-empty producer ID", option)
	}
	a.Token = &token
	return checkToken(token)
}

func checkToken(token stream.Token) error {
	return cmp.Or(core.CheckKeyName("producer", token.Producer), core.CheckKeyName("idempotent id", token.Name))
}

// digest returns a hash of a list of fields that does not depend on their order.
func digest(fields []string) string {
	pairs := make([]string, 0, len(fields)/2)
	for pair := range slices.Chunk(fields, 2) {
		sum := sha256.Sum256(appendBulk(appendBulk(nil, pair[0]), pair[1]))
		pairs = append(pairs, string(sum[:]))
	}
	slices.Sort(pairs)
	sum := sha256.Sum256([]byte(strings.Join(pairs, "")))
	return string(sum[:16])
}

func (c *connection) xadd([]string) error {
	a := c.current.xadd
	if a.err != nil {
		return a.err
	}
	added, err := c.Session.AddEntry(c.tx, &a.NewEntry)
	switch {
	case err != nil:
		return err
	case added.To == nil:
		c.null()
	case a.trimming.wanted && !added.Duplicate:
		return c.trim(added.To, &a.trimming, added.ID)
	default:
		c.id(added.ID)
	}
	return nil
}

func (c *connection) xcfgset(args []string) error {
	d, err := c.existingKey(args[0], core.StreamKind, core.Write)
	if err != nil {
		return err
	}
	if len(args) == 1 {
		return replyError("ERR At least one parameter must be specified")
	}
	var seconds, size int64
	for o := (options{args[1:]}); o.more(); {
		switch {
		case o.valued("idmp-duration"):
			err = setOnce(&seconds, o.next(), "IDMP-DURATION", 86400, "seconds")
		case o.valued("idmp-maxsize"):
			err = setOnce(&size, o.next(), "IDMP-MAXSIZE", 10000, "entries")
		default:
			err = errSyntax
		}
		if err != nil {
			return err
		}
	}
	old := d.Stream.Idempotence()
	d.Stream.SetIdempotence(c.tx, cmp.Or(seconds, old.Seconds), cmp.Or(size, old.PerProducer))
	c.ok()
	return nil
}

func setOnce(setting *int64, text, name string, most int64, unit string) (err error) {
	if *setting != 0 {
		return errorf("ERR %s specified multiple times", name)
	}
	*setting, err = integer(text)
	if err == nil && (*setting < 1 || *setting > most) {
		err = errorf("ERR %s must be between 1 and %d %s", name, most, unit)
	}
	return err
}

func (c *connection) xidmprecord(args []string) error {
	d, err := c.existingKey(args[0], core.StreamKind, core.Add)
	if err != nil {
		return err
	}
	id, err := parseID(args[3])
	token := stream.Token{Producer: args[1], Name: args[2]}
	if err = cmp.Or(err, checkToken(token)); err != nil {
		return err
	}
	switch known, seen := d.Stream.FindToken(c.tx, token); {
	case token.Producer == "" || token.Name == "":
		return replyError("ERR the producer ID and the idempotent ID must be non-empty")
	case d.Stream.Lookup(c.tx, id) == nil:
		return replyError("ERR No such message in stream")
	case seen && known != id:
		return replyError("ERR IID already exists for this producer with a different stream ID")
	case !seen:
		d.Stream.AddToken(c.tx, token, id)
	}
	c.ok()
	return nil
}
