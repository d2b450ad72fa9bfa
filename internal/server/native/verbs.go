package native

import (
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
)

// Verb is one row of the protocol's table. HELP and the command line's flags come from the same rows.
type Verb struct {
	Name string
	// Args names the arguments: a line's words, in order, and their names in JSON.
	Args    []string
	Help    string
	Options []option.Field
	HasBody bool

	public bool // a stranger may use it
	secret bool // its words may hold a password
	parse  func(args []string, f *Frame) (action, error)
}

// noOptions is the options of a verb that takes none.
type noOptions struct{}

// define makes a verb from its usage, such as "BIND exchange destination". Its options are O's fields.
func define[O any](usage, help string, run func(c *connection, tx *store.Tx, args []string, options *O) error) *Verb {
	words := strings.Fields(usage)
	v := &Verb{Name: words[0], Args: words[1:], Help: help, Options: option.Fields[O]()}
	v.parse = func(args []string, f *Frame) (action, error) {
		options, args := new(O), slices.Clone(args)
		if err := option.Set(options, f.Options...); err != nil {
			return nil, err
		}
		return func(c *connection, tx *store.Tx) error {
			if err := c.Session.RequireLogin(); err != nil && !v.public {
				return err
			}
			return run(c, tx, args, options)
		}, nil
	}
	return v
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
		inspectVerbs(),
		exploreVerbs(),
		shipVerbs(),
		statusVerbs(), clusterVerbs(),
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

// Verbs returns the table, by name.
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

func prepare(f *Frame, json bool) (action, error) {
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
	if err != nil && v.secret {
		err = fault.Invalid("%s is malformed, and may hold a password that is not repeated here: write %s, and quote a word with a space or =", v.Name, v.Usage())
	}
	return run, err
}

func (v *Verb) bind(f *Frame) (action, error) {
	switch {
	case len(f.Words) < len(v.Args):
		return nil, fault.Invalid("%s is missing its %s: %s", v.Name, v.Args[len(f.Words)], v.Usage())
	case len(f.Words) > len(v.Args):
		return nil, fault.Invalid("unexpected word %.64q: write %s, and options as name=value", f.Words[len(v.Args)], v.Usage())
	case f.Body != nil && !v.HasBody:
		return nil, fault.Invalid("%s takes no body", v.Name)
	case f.Body == nil && v.HasBody:
		return nil, fault.Invalid("%s is missing its body: %s", v.Name, v.Usage())
	}
	return v.parse(f.Words, f)
}

// Check says what is wrong with a command's options, so that a client can find out before it opens a file.
func (v *Verb) Check(args []string, options []option.Pair) error {
	_, err := v.parse(args, &Frame{Options: options, Body: []byte("{}")})
	return err
}
