package resp

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/route"
)

// handler runs a command with the arguments that follow its name. It writes a reply or returns an
// error, never both.
type handler func(c *connection, args []string) error

type flags uint16

const (
	reads flags = 1 << iota
	writes
	adds
	blocks
	movableKeys
	whileSubscribed // allowed on a subscribed RESP2 connection
	neverQueued     // runs at once inside MULTI
	neverMuted      // answers even if CLIENT REPLY has turned replies off
	beforeLogin     // needs no login
	stepped         // may become a long command, so its reply goes to a draft
	countsHits      // although it writes, its keys count as keyspace hits and misses

	grows = writes | adds
)

// keyRange gives the indexes of the first and the last argument that are keys. A negative index counts from the end.
type keyRange struct{ first, last int }

// spec is a row of the command table, with its group and subcommands.
type spec struct {
	row
	index       int // in allSpecs
	group       string
	words       int // in the command's name: 1, or 2 for a subcommand
	subcommands map[string]*spec
}

var (
	specs           = map[string]*spec{}
	allSpecs        []*spec               // the commands, each followed by its subcommands, in the order of their names
	outOfScopeKinds = map[string]string{} // maps each command that is out of scope to its kind of data
)

// The table's handlers read specs, so an initializer for specs would be an initialization cycle.
func init() {
	for group, rows := range table() {
		for _, r := range rows {
			s := &spec{row: r, group: group, words: 1}
			if parent, name, nested := strings.Cut(r.name, "|"); nested {
				specs[parent].addSubcommand(name, s)
			} else {
				specs[r.name] = s
			}
		}
	}
	for _, parent := range sortedSpecs(specs) {
		allSpecs = append(append(allSpecs, parent), sortedSpecs(parent.subcommands)...)
	}
	for i, s := range allSpecs {
		s.index = i
	}
	for kind, names := range outOfScope {
		for name := range strings.FieldsSeq(names) {
			outOfScopeKinds[name] = kind
		}
	}
}

func (s *spec) addSubcommand(name string, child *spec) {
	if s.subcommands == nil {
		s.subcommands = map[string]*spec{}
		s.addSubcommand("help", &spec{row: row{name: s.name + "|help", arity: 2, run: s.help}, group: s.group})
	}
	child.words, s.subcommands[name] = 2, child
}

func (s *spec) help(c *connection, _ []string) error {
	c.array(1 + len(s.subcommands))
	c.simple(strings.ToUpper(s.name) + " has these subcommands:")
	for _, name := range slices.Sorted(maps.Keys(s.subcommands)) {
		c.simple(strings.TrimSpace(strings.ToUpper(name) + " " + s.subcommands[name].usage))
	}
	return nil
}

// lookUp finds a name, ignoring ASCII case, without allocating.
func lookUp[T any](named map[string]T, name string) (found T) {
	var lower [24]byte
	if len(name) > len(lower) {
		return found
	}
	for i := range len(name) {
		lower[i] = name[i]
		if name[i] >= 'A' && name[i] <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return named[string(lower[:len(name)])]
}

// newCommand does the work for a request that needs no state, so that this work stays off the loop.
func newCommand(args []string, size int) command {
	cmd := command{spec: lookUp(specs, args[0]), args: args, size: size}
	if cmd.spec == nil {
		cmd.refusal = errUnknown(args)
		return cmd
	}
	if parent := cmd.spec; parent.subcommands != nil && len(args) > 1 {
		cmd.spec = lookUp(parent.subcommands, args[1])
		if cmd.spec == nil {
			cmd.refusal = errorf("ERR unknown subcommand '%.128s'. Try %s HELP.", args[1], strings.ToUpper(parent.name))
			return cmd
		}
	}
	if arity := cmd.spec.arity; len(args) < -arity || arity > 0 && len(args) != arity {
		cmd.refusal = errArity(cmd.spec.name)
	} else if cmd.spec.name == "xadd" {
		cmd.xadd = parseXadd(args[1:])
	}
	return cmd
}

func errUnknown(args []string) error {
	if kind := lookUp(outOfScopeKinds, args[0]); kind != "" {
		return errorf("ERR unknown command '%s': coney has streams, lists and pub/sub, and %s are out of its scope", args[0], kind)
	}
	shown := ""
	for i := 1; i < len(args) && len(shown) < 128; i++ {
		shown += fmt.Sprintf("'%.*s' ", 128-len(shown), args[i])
	}
	return errorf("ERR unknown command '%.128s', with args beginning with: %s", args[0], shown)
}

// errSubcommand returns the error for wrong arguments to the running subcommand.
func (c *connection) errSubcommand() error {
	args := c.current.args
	return errorf("ERR unknown subcommand or wrong number of arguments for '%s'. Try %s HELP.", args[1], strings.ToUpper(args[0]))
}

func sortedSpecs(named map[string]*spec) []*spec {
	return slices.SortedFunc(maps.Values(named), func(a, b *spec) int { return strings.Compare(a.name, b.name) })
}

// namedSpecs returns the commands with these names, with nil for each unknown name. Without names it returns all
// commands.
func namedSpecs(names []string) (found []*spec) {
	if len(names) == 0 {
		return sortedSpecs(specs)
	}
	for _, name := range names {
		name, subcommand, nested := strings.Cut(name, "|")
		s := lookUp(specs, name)
		if s != nil && nested {
			s = lookUp(s.subcommands, subcommand)
		}
		found = append(found, s)
	}
	return found
}

// flagNames gives each flag's name and ACL category, as COMMAND INFO shows them.
var flagNames = []struct {
	flag           flags
	name, category string
}{
	{writes, "write", "@write"}, {reads, "readonly", "@read"}, {adds, "denyoom", ""},
	{blocks, "blocking", "@blocking"}, {movableKeys, "movablekeys", ""},
}

func (s *spec) labels() (flags, categories []string) {
	for _, f := range flagNames {
		if s.flags&f.flag != 0 {
			flags = append(flags, f.name)
			if f.category != "" {
				categories = append(categories, f.category)
			}
		}
	}
	switch s.group {
	case "generic":
		return flags, append(categories, "@keyspace")
	case "transactions":
		return flags, append(categories, "@transaction")
	case "server":
		return flags, categories
	}
	return flags, append(categories, "@"+s.group)
}

// maxDescribed is the most names in one COMMAND INFO or COMMAND DOCS, whose reply is far longer than the request.
const maxDescribed = 4096

var errTooManyNames = errorf("ERR at most %d commands can be described at once", maxDescribed)

func (c *connection) commandInfo(names []string) error {
	if len(names) > maxDescribed {
		return errTooManyNames
	}
	c.describeCommands(namedSpecs(names))
	return nil
}

func (c *connection) describeCommands(all []*spec) {
	simpleSet := func(words []string) {
		c.set(len(words))
		for _, word := range words {
			c.simple(word)
		}
	}
	c.array(len(all))
	for _, s := range all {
		if s == nil {
			c.null()
			continue
		}
		flags, categories := s.labels()
		c.array(10)
		c.namedInt(s.name, int64(s.arity))
		simpleSet(flags)
		c.count(s.keys.first)
		c.count(s.keys.last)
		c.count(min(s.keys.first, 1))
		simpleSet(categories)
		c.set(0) // tips
		c.set(0) // key specifications
		c.describeCommands(sortedSpecs(s.subcommands))
	}
}

func (c *connection) commandDocs(names []string) error {
	if len(names) > maxDescribed {
		return errTooManyNames
	}
	c.documentCommands(slices.DeleteFunc(namedSpecs(names), func(s *spec) bool { return s == nil }))
	return nil
}

func (c *connection) documentCommands(all []*spec) {
	c.pairs(len(all))
	for _, s := range all {
		c.bulk(s.name)
		c.pairs(3 + min(len(s.subcommands), 1))
		c.namedBulk("summary", "As in Redis, but for the differences in coney's docs/redis.md.")
		c.bulk("arguments") // the whole usage as one argument, which is enough for redis-cli's hints
		c.array(1)
		c.pairs(2)
		c.namedBulk("name", s.usage)
		c.namedBulk("type", "string")
		c.namedBulk("group", s.group)
		if s.subcommands != nil {
			c.bulk("subcommands")
			c.documentCommands(sortedSpecs(s.subcommands))
		}
	}
}

func (c *connection) commandCount([]string) error {
	c.count(len(specs))
	return nil
}

func (c *connection) commandList(args []string) error {
	chosen := func(*spec) bool { return true }
	switch o := (options{args}); {
	case !o.more():
	case len(args) != 3 || !o.flag("filterby"):
		return errSyntax
	case o.flag("pattern"):
		if err := core.CheckPattern(args[2]); err != nil {
			return err
		}
		chosen = func(s *spec) bool { return route.Glob(strings.ToLower(args[2]), s.name) }
	case o.flag("aclcat"):
		category := "@" + strings.ToLower(args[2])
		chosen = func(s *spec) bool {
			_, categories := s.labels()
			return slices.Contains(categories, category)
		}
	case o.flag("module"):
		chosen = func(*spec) bool { return false }
	default:
		return errSyntax
	}
	var names []string
	for _, s := range allSpecs {
		if chosen(s) {
			names = append(names, s.name)
		}
	}
	c.bulks(names)
	return nil
}

func (c *connection) commandKeys(args []string) (err error) {
	cmd := newCommand(args, 0)
	var keys []string
	switch s := cmd.spec; {
	case s == nil:
		return replyError("ERR Invalid command specified")
	case cmd.refusal != nil:
		return replyError("ERR Invalid number of arguments specified for command")
	case s.flags&movableKeys != 0 && s.group == "stream":
		var r readOptions
		r, err = c.parseReadOptions(args[1:], s.name == "xreadgroup")
		keys = r.keys
	case s.flags&movableKeys != 0:
		keys, _, _, err = parseMultiPop(args[-s.arity-3:]) // BLMPOP has its timeout first
	case cmd.possibleKeys() == nil:
		return replyError("ERR The command has no key arguments")
	default:
		keys = cmd.possibleKeys()
	}
	if err != nil {
		return replyError("ERR Invalid arguments specified for command")
	}
	c.bulks(keys)
	return nil
}
