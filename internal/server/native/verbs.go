// Package native serves coney's own protocol, whose codec is package proto. It has one table of verbs, which both
// framings, the HTTP API and the command line's flags use.
//
// A command is decoded and parsed into an action on the connection's goroutine. The action then runs on the
// loop, and stages its reply.
package native

import (
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Verb is one row of the protocol's table. HELP and the command line's flags come from the same rows.
type Verb struct {
	Name string
	// Args names the arguments: a line's words, in order, and their names in JSON.
	Args    []string
	Help    string
	Options []option.Field
	HasBody bool

	needsNoLogin bool // the verb may be used before logging in
	secret       bool // the verb's words may hold a password, so no error may quote them

	// Exactly one of these two is set.
	parse          func(args []string, f *proto.Frame) (action, error)
	parseStateless func(args []string, f *proto.Frame) (statelessAction, error)
}

// action is a parsed command, which runs on the loop. It stages its own reply, unless it returns an error.
// If the error is a [core.NotYet], the same action is run again later.
type action func(c *connection, tx *store.Tx) error

// statelessAction is an action that keeps no state in a connection, so [Verb.Call] can run it too.
type statelessAction func(r *responder, tx *store.Tx) error

// noOptions is the options of a verb that takes none.
type noOptions struct{}

// newVerb returns a verb with the name and arguments of a usage such as "BIND exchange destination".
func newVerb(usage, help string, options []option.Field) *Verb {
	words := strings.Fields(usage)
	return &Verb{Name: words[0], Args: words[1:], Help: help, Options: options}
}

// define makes a stateless verb, whose options are O's tagged fields. Each command gets a new O. A command
// that takes several batches can keep its progress in O's other fields.
func define[O any](usage, help string, run func(r *responder, tx *store.Tx, args []string, options *O) error) *Verb {
	v := newVerb(usage, help, option.Fields[O]())
	v.parseStateless = func(args []string, f *proto.Frame) (statelessAction, error) {
		options, args := new(O), slices.Clone(args)
		return func(r *responder, tx *store.Tx) error { return run(r, tx, args, options) }, option.Set(options, f.Options...)
	}
	return v
}

// defineLong is define for a verb whose action is built from its options. start returns the action, which is run
// in each batch until it has finished.
func defineLong[O any](usage, help string, start func(args []string, options *O) statelessAction) *Verb {
	v := newVerb(usage, help, option.Fields[O]())
	v.parseStateless = func(args []string, f *proto.Frame) (statelessAction, error) {
		options := new(O)
		if err := option.Set(options, f.Options...); err != nil {
			return nil, err
		}
		return start(slices.Clone(args), options), nil
	}
	return v
}

// defineOnConnection is define for a verb that uses the state of a connection.
func defineOnConnection[O any](usage, help string, run func(c *connection, tx *store.Tx, args []string, options *O) error) *Verb {
	v := newVerb(usage, help, option.Fields[O]())
	v.parse = func(args []string, f *proto.Frame) (action, error) {
		options, args := new(O), slices.Clone(args)
		if err := option.Set(options, f.Options...); err != nil {
			return nil, err
		}
		return func(c *connection, tx *store.Tx) error {
			if err := c.Session.RequireLogin(); err != nil && !v.needsNoLogin {
				return err
			}
			c.Session.Heard(tx)
			return run(c, tx, args, options)
		}, nil
	}
	return v
}

// runAfterLogin runs the action unless the caller has yet to log in.
func (run statelessAction) runAfterLogin(r *responder, tx *store.Tx) error {
	if err := r.session.RequireLogin(); err != nil {
		return err
	}
	return run(r, tx)
}

// verbs finds a verb by its name in upper or lower case. Only init writes it.
var verbs = map[string]*Verb{}

func init() {
	for _, v := range slices.Concat(
		sessionVerbs(),
		accessVerbs(),
		topologyVerbs(),
		policyVerbs(),
		definitionVerbs(),
		publishVerbs(),
		consumeVerbs(),
		jobVerbs(),
		updateVerbs(),
		inspectVerbs(),
		scanVerbs(),
		listingVerbs(),
		[]*Verb{queryVerb(), showVhostVerb(), showScheduleVerb()},
		shipVerbs(),
		snapshotVerbs(),
		hubVerbs(),
		statusVerbs(),
		mqttVerbs(),
		clusterVerbs(),
	) {
		verbs[v.Name], verbs[strings.ToLower(v.Name)] = v, v
	}
}

// Lookup returns the verb with this name in any case, or nil.
func Lookup(name string) *Verb {
	if v := verbs[name]; v != nil {
		return v
	}
	return verbs[strings.ToUpper(name)]
}

// Verbs returns all the verbs, sorted by name.
func Verbs() []*Verb {
	return slices.Compact(slices.SortedFunc(maps.Values(verbs), func(a, b *Verb) int { return strings.Compare(a.Name, b.Name) }))
}

// Usage returns how the verb is written in a line, without its options.
func (v *Verb) Usage() string {
	usage := strings.Join(append([]string{v.Name}, v.Args...), " ")
	if v.HasBody {
		usage += " :body"
	}
	return usage
}

// parseCommand finds a frame's verb, and parses the frame into an action.
func parseCommand(f *proto.Frame, json bool) (action, error) {
	v := Lookup(f.Verb)
	switch {
	case v == nil && f.Verb == "" && json:
		return nil, fault.Invalid(`the command has no "op"`)
	case v == nil:
		return nil, fault.Invalid("unknown verb %.64q; HELP lists them", f.Verb)
	}
	for i := 0; json && i < len(v.Args); i++ {
		at := slices.IndexFunc(f.Options, func(p option.Pair) bool { return p.Name == v.Args[i] })
		if at < 0 {
			break
		}
		f.Words, f.Options = append(f.Words, f.Options[at].Text), slices.Delete(f.Options, at, at+1)
	}
	run, err := v.bind(f)
	switch {
	case err == nil:
		return run, nil
	case v.secret:
		err = fault.Invalid("%s is malformed, and may hold a password that is not repeated here: write %s, and quote a word with a space or =", v.Name, v.Usage())
	}
	return nil, err
}

// bind parses a command into its action.
func (v *Verb) bind(f *proto.Frame) (action, error) {
	if err := v.checkShape(f); err != nil {
		return nil, err
	}
	if v.parse != nil {
		return v.parse(f.Words, f)
	}
	run, err := v.parseStateless(f.Words, f)
	if err != nil {
		return nil, err
	}
	return func(c *connection, tx *store.Tx) error { return run.runAfterLogin(&c.responder, tx) }, nil
}

// checkShape checks that a command has the arguments and the body that its verb takes.
func (v *Verb) checkShape(f *proto.Frame) error {
	switch {
	case len(f.Words) < len(v.Args):
		return fault.Invalid("%s is missing its %s: %s", v.Name, v.Args[len(f.Words)], v.Usage())
	case len(f.Words) > len(v.Args):
		return fault.Invalid("unexpected word %.64q: write %s, and options as name=value", f.Words[len(v.Args)], v.Usage())
	case f.Body != nil && !v.HasBody:
		return fault.Invalid("%s takes no body", v.Name)
	case f.Body == nil && v.HasBody:
		return fault.Invalid("%s is missing its body: %s", v.Name, v.Usage())
	}
	return nil
}

// Check returns what is wrong with a command's arguments or options, so that a client can find out before it opens a file.
func (v *Verb) Check(args []string, options []option.Pair) error {
	f := &proto.Frame{Words: args, Options: options}
	if v.HasBody {
		f.Body = []byte("{}")
	}
	_, err := v.bind(f)
	return err
}

// readOnlyVerbs change nothing. The file viewer refuses every other verb, so a new verb is refused by default.
var readOnlyVerbs = strings.Fields(`HELLO HELP PING QUIT AUTH WHOAMI VHOST VHOSTS STATUS TRAFFIC CONNECTIONS CONSUMERS FORWARDS POLICIES
	CLUSTER QUEUES STREAMS LISTS EXCHANGES BINDINGS SHOW-QUEUE SHOW-STREAM SHOW-LIST SHOW-EXCHANGE
	BROWSE DELAYED OFFSETS GROUPS PENDING GAPS ORIGINS LATEST TIMELINE SEGMENTS TRACE QUERY SESSIONS SHOW-SESSION SUBSCRIPTIONS RETAINED
	JOB SCHEDULES PARTITIONS PLOT SNAPSHOT SNAPSHOT-PART DELETE-SNAPSHOT UNACKED DEAD-LETTER-SOURCES GROUP-CONSUMERS SUPER-STREAMS DEVICES
	SHOW-SUPER-STREAM SHOW-VHOST SHOW-SCHEDULE DECLARED`)

// checkReadOnly refuses a verb that could change anything, if the broker is only a viewer of a file (coney open).
func checkReadOnly(b *core.Broker, verb string) error {
	if b.Config().View == "" || slices.Contains(readOnlyVerbs, strings.ToUpper(verb)) {
		return nil
	}
	return fault.New(message.ErrDenied, "this file is open only to be looked at; 'coney serve --fork' gives a copy to work on")
}
