package cli

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/native"
)

// admin is a command that sends one verb of the native protocol. It takes its arguments, flags and help from the verb.
type admin struct {
	name, verb string
	kind       adminKind
	// result is the text to print before the reply's count, or the names of a list's columns.
	result string
	// counts is what the reply's count counts. The default is "message".
	counts string
	// details are more verbs to send with the same arguments. Their lists are printed after the description.
	details []admin
	// optional names an option of the verb that the command takes as its only argument, and not as a flag.
	optional string
	// allPages makes a command of the kind pages show everything unless --count is set.
	allPages bool
	// adjust changes the arguments before they are sent.
	adjust func(c *cli.Context, args []string)
}

type adminKind uint8

const (
	// declares is a command that may create the file, and is safe to repeat.
	declares adminKind = iota
	// changes is a command that must not be repeated if its reply is lost.
	changes
	// describes is a command that prints one object.
	describes
	// lists is a command that prints a table.
	lists
	// pages is a list that takes --count, and may need many requests.
	pages
)

const (
	messageColumns = "time origin origin-time exchange key deliveries headers body"
	pendingColumns = "id offset consumer idle deliveries"
)

var (
	listOffsets = admin{name: "list", verb: "OFFSETS", kind: lists, result: "consumer offset lag"}
	listGroups  = admin{name: "list", verb: "GROUPS", kind: lists, result: "name consumers pending last-id lag"}

	listSubscriptions = admin{name: "subscriptions", verb: "SUBSCRIPTIONS", kind: lists, result: "filter qos ..."}
)

func adminCommands() []*cli.Command {
	return []*cli.Command{
		admin{name: "browse", verb: "BROWSE", kind: pages, result: "offset id " + messageColumns}.command(),
		admin{name: "latest", verb: "LATEST", kind: pages, allPages: true, result: "key origin origin-time time offset headers body"}.command(),
		admin{name: "devices", verb: "DEVICES", kind: lists, result: "origin source state last-heard last-offset lag gaps missing"}.command(),
		commandGroup("queue", "create, list, show, update, purge and delete queues",
			admin{name: "create", verb: "QUEUE"},
			admin{name: "list", verb: "QUEUES", kind: lists, result: "name ready unacked bytes consumers delayed? dead-letters? ..."},
			admin{name: "show", verb: "SHOW-QUEUE", kind: describes},
			admin{name: "update", verb: "UPDATE-QUEUE", kind: changes},
			admin{name: "purge", verb: "PURGE", kind: changes, result: "purged"},
			admin{name: "redrive", verb: "REDRIVE", kind: changes},
			admin{name: "delete", verb: "DELETE-QUEUE", kind: changes, result: "deleted it with"}),
		commandGroup("stream", "create, list, show, update, trim, purge and delete streams, and list their origins and partitions",
			admin{name: "create", verb: "STREAM"},
			admin{name: "list", verb: "STREAMS", kind: lists, result: "name length bytes first-offset last-offset last-id segments consumers groups delayed? super-stream! ..."},
			admin{name: "show", verb: "SHOW-STREAM", kind: describes, details: []admin{listOffsets, listGroups}},
			admin{name: "super-streams", verb: "SUPER-STREAMS", kind: lists, result: "name partitions length bytes consumers groups"},
			admin{name: "partitions", verb: "PARTITIONS", kind: lists, result: "key name length bytes first-offset last-offset consumers"},
			admin{name: "update", verb: "UPDATE-STREAM", kind: changes},
			admin{name: "gaps", verb: "GAPS", kind: lists, result: "origin first last"},
			admin{name: "origins", verb: "ORIGINS", kind: lists, result: "origin connected last-heard last-offset lag gaps missing"},
			admin{name: "delete-origin", verb: "DELETE-ORIGIN", kind: changes},
			admin{name: "delete-latest", verb: "DELETE-LATEST", kind: changes, result: "forgot", counts: "entry"},
			admin{name: "trim", verb: "TRIM", kind: changes, result: "dropped", counts: "entry"},
			admin{name: "purge", verb: "PURGE-STREAM", kind: changes, result: "purged"},
			admin{name: "delete", verb: "DELETE-STREAM", kind: changes, result: "deleted it with"}),
		admin{name: "lists", verb: "LISTS", kind: lists, result: "name length"}.command(),
		commandGroup("offset", "list, set and delete the offsets of a stream's named consumers",
			listOffsets,
			admin{name: "set", verb: "OFFSET", kind: changes},
			admin{name: "delete", verb: "DELETE-OFFSET", kind: changes}),
		commandGroup("group", "manage a stream's consumer groups",
			admin{name: "create", verb: "GROUP", kind: changes},
			listGroups,
			admin{name: "consumers", verb: "GROUP-CONSUMERS", kind: lists, result: "consumer pending idle reading"},
			admin{name: "pending", verb: "PENDING", kind: lists, result: pendingColumns},
			admin{name: "claim", verb: "CLAIM", kind: changes, result: pendingColumns},
			admin{name: "delete", verb: "DELETE-GROUP", kind: changes}),
		commandGroup("delayed", "list and cancel delayed messages",
			admin{name: "list", verb: "DELAYED", kind: pages, result: "id due " + messageColumns},
			admin{name: "cancel", verb: "CANCEL-DELAYED", kind: changes}),
		commandGroup("job", "show and cancel a job by the key that it was published with",
			admin{name: "show", verb: "JOB", kind: describes},
			admin{name: "cancel", verb: "CANCEL-JOB", kind: changes}),
		commandGroup("schedule", "add, list and delete the schedules that publish a message at set times",
			admin{name: "add", verb: "SCHEDULE", kind: changes},
			admin{name: "list", verb: "SCHEDULES", kind: lists, result: "name cron zone! missed exchange! target next last error!"},
			admin{name: "delete", verb: "DELETE-SCHEDULE", kind: changes}),
		commandGroup("exchange", "create, list, show and delete exchanges",
			admin{name: "create", verb: "EXCHANGE"},
			admin{name: "list", verb: "EXCHANGES", kind: lists, result: "name type bindings ..."},
			admin{name: "show", verb: "SHOW-EXCHANGE", kind: describes},
			admin{name: "delete", verb: "DELETE-EXCHANGE", kind: changes}),
		admin{name: "bind", verb: "BIND", kind: changes}.command(),
		admin{name: "unbind", verb: "UNBIND", kind: changes}.command(),
		admin{name: "bindings", verb: "BINDINGS", kind: lists, result: "exchange destination key ..."}.command(),
		commandGroup("session", "list, show and delete MQTT sessions",
			admin{name: "list", verb: "SESSIONS", kind: lists, result: "client-id user connected ready unacked subscriptions will expiry expires seen"},
			admin{name: "show", verb: "SHOW-SESSION", kind: describes, details: []admin{listSubscriptions}},
			listSubscriptions,
			admin{name: "delete", verb: "DELETE-SESSION", kind: changes, result: "deleted it with"}),
		commandGroup("retained", "list and delete MQTT's retained messages",
			admin{name: "list", verb: "RETAINED", kind: pages, optional: "filter", result: "topic qos bytes time expires body"},
			admin{name: "delete", verb: "DELETE-RETAINED", kind: changes, result: "deleted"}),
		commandGroup("policy", "set, list and delete the policies that give settings by name pattern",
			admin{name: "set", verb: "POLICY"},
			admin{name: "list", verb: "POLICIES", kind: lists, result: "name pattern apply-to priority queues streams exchanges ..."},
			admin{name: "delete", verb: "DELETE-POLICY", kind: changes}),
		definitionsCommand(),
		benchCommand(),
		commandGroup("vhost", "create, list, show, update and delete vhosts",
			admin{name: "create", verb: "CREATE-VHOST"},
			admin{name: "list", verb: "VHOSTS", kind: lists, result: "name default-queue-type! description! tag!"},
			admin{name: "show", verb: "SHOW-VHOST", kind: describes},
			admin{name: "update", verb: "UPDATE-VHOST", kind: changes},
			admin{name: "delete", verb: "DELETE-VHOST", kind: changes}),
	}
}

func commandGroup(name, usage string, members ...admin) *cli.Command {
	c := &cli.Command{Name: name, Usage: usage}
	for _, a := range members {
		c.Subcommands = append(c.Subcommands, a.command())
	}
	return c
}

func (a admin) command() *cli.Command {
	v := native.Lookup(a.verb)
	c := &cli.Command{
		Name: a.name, Usage: v.Help, ArgsUsage: strings.ToUpper(strings.Join(v.Args, " ")),
		Flags: verbFlags(a.verb, connectionOnly[a.verb]...), Action: a.run,
	}
	if v.HasBody {
		c.ArgsUsage += " [BODY]"
	}
	if a.optional != "" {
		c.ArgsUsage, c.Flags = "["+strings.ToUpper(a.optional)+"]", verbFlags(a.verb, a.optional)
	}
	return c
}

// connectionOnly lists the options that get no flag. They last only as long as the connection, which ends at once.
var connectionOnly = map[string][]string{"QUEUE": {"exclusive"}, "UPDATE-QUEUE": {"exclusive"}}

func (a admin) request(c *cli.Context) (proto.Request, error) {
	if v := native.Lookup(a.verb); v.HasBody {
		r, err := newRequest(c, a.verb, c.Args().Slice()[:len(v.Args)]...)
		return r.With("body", c.Args().Get(len(v.Args))), err
	}
	if a.optional == "" {
		return newRequest(c, a.verb, c.Args().Slice()...)
	}
	r, err := newRequest(c, a.verb)
	return r.With(a.optional, c.Args().First()), err
}

func (a admin) run(c *cli.Context) error {
	r, err := a.request(c)
	if err != nil {
		return err
	}
	if a.kind == declares && c.Args().First() == "" {
		return shell.Usagef("NAME is empty")
	}
	if a.adjust != nil {
		a.adjust(c, r.Args)
	}
	if a.kind == pages {
		return a.runPages(c, r)
	}
	var reply jsonx.Raw
	details := make([]jsonx.Raw, len(a.details))
	onlyReads := a.kind == describes || a.kind == lists || c.Bool("dry-run")
	err = throughHolder(c, access{json: true, create: a.kind == declares, onlyReads: onlyReads}, func(l *link) (err error) {
		warnIfTransient(c, l)
		reply, err = l.ask(c.Context, r, a.kind != changes)
		for i := 0; err == nil && i < len(details) && !c.Bool("json"); i++ {
			details[i], err = l.ask(c.Context, request(a.details[i].verb, r.Args...), true)
		}
		return err
	})
	if err != nil {
		return err
	}
	if a.verb == "DELETE-RETAINED" && c.Bool("dry-run") {
		a.result = "would delete"
	}
	out := newOutput(c)
	a.print(out, reply)
	isUnusedPolicy := a.verb == "POLICY" && number(reply, "queues")+number(reply, "streams")+number(reply, "exchanges") == 0
	if isUnusedPolicy {
		hint(c, "it applies to nothing yet; a queue or a stream must have every setting, and --max-length needs --apply-to streams for those")
	}
	for i, list := range details {
		if list.Get("count") != "0" {
			out.line("")
			a.details[i].print(out, list)
		}
	}
	return out.flush()
}

func (a admin) print(out *output, reply jsonx.Raw) {
	fields := jsonx.Raw(withoutMembers(reply, "ok"))
	switch items := reply.Get("items"); {
	case out.json && items != "":
		out.line(string(items))
	case out.json:
		out.line(string(fields))
	case items != "":
		out.table(strings.Fields(a.result), slices.Collect(items.Elements()))
	case a.result != "":
		// The reply to a deletion counts the messages that were not ready apart from the others.
		count := number(reply, "count") + number(reply, "unacked") + number(reply, "delayed") + number(reply, "dead-letters")
		out.line(a.result + " " + plural(count, cmp.Or(a.counts, "message")))
	default:
		out.fields(fields)
	}
}

// searchFlags are the flags of browse that choose messages by their content or origin.
var searchFlags = []string{"key", "origin", "text", "origin-since", "origin-until"}

// runPages requests one page after another, and writes each as it arrives. With --json it writes one object on each
// line.
func (a admin) runPages(c *cli.Context, r proto.Request) error {
	const defaultCount = 100
	left, _ := strconv.ParseInt(c.String("count"), 10, 64)
	if left <= 0 && a.allPages {
		left = math.MaxInt32
	} else if left <= 0 {
		left = defaultCount
	}
	asked, resume := left, "from"
	if c.Bool("reverse") {
		resume = "until"
	}
	isSearch := a.verb == "BROWSE" && slices.ContainsFunc(searchFlags, c.IsSet)
	out := newOutput(c)
	return throughHolder(c, access{json: true, onlyReads: true}, func(l *link) error {
		for left > 0 {
			reply, err := l.ask(c.Context, r.WithNumber("count", left), true)
			if err != nil {
				return err
			}
			items := slices.Collect(reply.Get("items").Elements())
			left -= int64(len(items))
			if !out.json && len(items) > 0 {
				out.sparseTable(strings.Fields(a.result), items)
			}
			for i := 0; out.json && i < len(items); i++ {
				out.line(string(items[i]))
			}
			next := reply.Get("next")
			if isSearch && next == "" && left == asked {
				warn(c, "no message in %q matches", r.Args[0])
			}
			if err := out.flush(); err != nil || next == "" {
				return err
			}
			r = r.With(resume, next.Text())
		}
		if isSearch {
			hint(c, "there may be more matches; --count shows more of them")
		} else {
			hint(c, "there are more; --count shows more of them")
		}
		return nil
	})
}
