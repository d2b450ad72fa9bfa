package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/ship/jsonl"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/ship/replay"
)

// confirmTimeout is how long an interrupted replay waits for the confirms of the messages that it has sent.
const confirmTimeout = 3 * time.Second

func rangeFlags(more ...cli.Flag) []cli.Flag {
	return selectionFlags(append([]cli.Flag{
		listFlag("from", "start at this `OFFSET`; with several streams, NAME=OFFSET for each"),
		listFlag("through", "stop after this `OFFSET`, or NAME=OFFSET"),
	}, more...)...)
}

func replayCommand() *cli.Command {
	return &cli.Command{
		Name: "replay", Usage: "publish a file's messages again, in order and with their properties", ArgsUsage: "[FILE]",
		Description: "TARGET is - for standard output, another file, or a running broker: coney://host:5680,\n" +
			"amqp://user:password@host:5672/vhost, redis://host:6379/0 or mqtt://user:password@host:1883.\n" +
			"Over MQTT, a message's topic is its routing key with '.' and '/' swapped.\n" +
			"Several streams are merged by time. FILE does not change, and a queue's messages stay in it.",
		Flags: rangeFlags(
			&cli.StringFlag{Name: "to", Value: "-", Usage: "the `TARGET`"},
			&cli.StringFlag{Name: "as", Usage: "send to the queue or stream of this `NAME`, rather than of the same name"},
			&cli.StringFlag{Name: "exchange", Usage: "publish to the exchange of this `NAME`, with each message's own key"},
			shell.Switch("original", "publish each message to the exchange, and with the key, that it first had"),
			&cli.StringFlag{Name: "speed", Usage: "1 keeps the original timing, and 10 is ten times as fast (default: as fast as possible)"},
			&cli.StringFlag{Name: "max-pause", Usage: "with --speed, wait at most this `DURATION` between two messages"},
			shell.Switch("loop", "start again after the last message, until interrupted"),
		),
		Action: runReplay,
	}
}

func exportCommand() *cli.Command {
	return &cli.Command{
		Name: "export", Usage: "write a file's messages as JSON Lines or CSV", ArgsUsage: "[FILE]",
		Description: "Without --stream or --queue it writes all those of the vhost, merged by time, apart from MQTT's queues,\n" +
			"and then the delayed messages and the lists.",
		Flags: rangeFlags(shell.Switch("csv", "write CSV, for spreadsheets; it cannot be imported"), &cli.BoolFlag{Name: "json", Hidden: true}),
		Action: func(c *cli.Context) error {
			return withPlayback(c, replay.Options{}, func(p *playback) error {
				encoder := jsonl.Encoder{ShowsKinds: replay.HasListsOrDelayed(p.parts)}
				if !c.Bool("csv") {
					return p.write(encoder.AppendLine, "")
				}
				return p.write(encoder.AppendRow, encoder.CSVHead())
			})
		},
	}
}

// playback is a running replay or export.
type playback struct {
	*replay.Player
	c      *cli.Context
	parts  []replay.Part
	chosen *selection.Selection
	// longestPause is the longest pause that the user has been told of.
	longestPause time.Duration
	progress     *progress
	unrouted     int64
}

func withPlayback(c *cli.Context, options replay.Options, work func(*playback) error) error {
	return withSelection(c, "origin", func(chosen *selection.Selection) error {
		return withReader(c, fileArgument(c), func(f *reader.File) (err error) {
			p := &playback{c: c, chosen: chosen, progress: newProgress(c, c.Command.Name+"ed")}
			if err := p.chooseParts(f); err != nil {
				return err
			}
			options.Selection, options.Progress, options.Pausing, options.ClockSet = chosen, p.progress.update, p.reportPause, p.reportClock
			if p.Player, err = replay.NewPlayer(c.Context, p.parts, options); err != nil {
				return err
			}
			err = work(p)
			p.progress.finish(p.Played)
			if err == nil {
				var notes []string
				notes, err = p.Notes(c.Context)
				warnOfAll(c, notes)
			}
			return p.summarize(asInterrupted(err))
		})
	})
}

func (p *playback) chooseParts(f *reader.File) error {
	parts, notes, err := replay.Parts(p.c.Context, f, p.c.String("vhost"), p.chosen)
	warnOfAll(p.c, notes)
	if err != nil {
		return err
	}
	p.parts = parts
	return cmp.Or(
		setOffsets(p.c, "from", p.partsWithOffsets(), func(p *replay.Part) *int64 { return &p.First }),
		setOffsets(p.c, "through", p.partsWithOffsets(), func(p *replay.Part) *int64 { return &p.Last }))
}

func (p *playback) partsWithOffsets() (parts []*replay.Part) {
	for i := range p.parts {
		if p.parts[i].HasOffsets() {
			parts = append(parts, &p.parts[i])
		}
	}
	return parts
}

// reportPause explains a long silence, unless a pause of about that length has been explained.
func (p *playback) reportPause(pause time.Duration) {
	const long = 10 * time.Second
	if pause > max(long, 2*p.longestPause) && !p.c.IsSet("max-pause") {
		p.longestPause = pause
		p.progress.clear()
		warn(p.c, "waiting %s for the next message; --max-pause cuts such pauses short", pause.Round(time.Second))
	}
}

func (p *playback) reportClock(before, after int64) {
	p.progress.clear()
	warn(p.c, "the time jumps from %s to %s, as when a clock is set, so the replay goes on without a pause",
		reader.Time(before).Format(time.DateTime), reader.Time(after).Format(time.DateTime))
}

func setOffsets(c *cli.Context, flag string, parts []*replay.Part, field func(*replay.Part) *int64) error {
	for _, text := range shell.List(c, flag) {
		cut := strings.LastIndexByte(text, '=')
		i := slices.IndexFunc(parts, func(p *replay.Part) bool { return cut < 0 || p.From.Name == text[:cut] })
		offset, err := strconv.ParseUint(text[cut+1:], 10, 63)
		switch {
		case text == "first" && flag == "from":
		case err != nil:
			return shell.Usagef("--%s: %q is not an offset; --since and --until take times", flag, text[cut+1:])
		case len(parts) == 0:
			return shell.Usagef("--%s: there is no queue or stream, and only those have offsets", flag)
		case i < 0:
			return shell.Usagef("--%s: %q is not among the chosen streams and queues", flag, text[:cut])
		case cut < 0 && len(parts) > 1:
			return shell.Usagef("--%s: each queue and stream has its own offsets, so choose one with --stream, or write NAME=%s", flag, text)
		default:
			*field(parts[i]) = int64(offset)
		}
	}
	return nil
}

// summarize reports the messages that were skipped or dropped. After a failure, it adds the flags that resume the
// replay to the error.
func (p *playback) summarize(err error) error {
	if n := p.Overtaken(); n > 0 {
		warn(p.c, "retention dropped %s before they were read", plural(n, "offset"))
	}
	if p.unrouted > 0 && remote.IsMQTT(p.c.String("to")) {
		warn(p.c, "the target dropped %s that matched no subscription", plural(p.unrouted, "message"))
	} else if p.unrouted > 0 {
		warn(p.c, "the target dropped %s that matched no binding", plural(p.unrouted, "message"))
	}
	if n := p.chosen.Damaged; err == nil && n > 0 {
		return fmt.Errorf("passed over %s that failed the checksum; the other %d are done", plural(n, "message"), p.Played)
	}
	if err == nil || p.Played == 0 {
		return err
	}
	if p.c.Bool("loop") || replay.HasListsOrDelayed(p.parts) { // offsets cannot say where those stopped
		return fmt.Errorf("%w after %s", err, plural(p.Played, "message"))
	}
	var flags string
	for _, part := range p.parts {
		text := strconv.FormatInt(p.Next(part.From), 10)
		if len(p.parts) > 1 {
			text = part.From.Name + "=" + text
		}
		flags += " --from " + shellWord(text)
	}
	return fmt.Errorf("%w after %s; to resume, add%s", err, plural(p.Played, "message"), flags)
}

func shellWord(text string) string {
	if regexp.MustCompile(`^[\w.:/=-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// write plays the messages to standard output, after head.
func (p *playback) write(encode func([]byte, *reader.Entry) []byte, head string) error {
	out := newOutput(p.c)
	if out.terminal {
		p.progress.terminal = nil
	}
	_, _ = out.WriteString(head)
	var b []byte
	err := p.Play(p.c.Context, func(entries []reader.Entry) (int, error) {
		b = b[:0]
		for i := range entries {
			b = encode(b, &entries[i])
		}
		if out.terminal {
			b = []byte(shell.Escape(strings.ReplaceAll(string(b), "\r\n", "\n"), "\t\n"))
		}
		_, _ = out.Write(b)
		if err := out.flush(); err != nil {
			return 0, err
		}
		return len(entries), nil
	})
	if err != nil {
		return err
	}
	return out.flush()
}

func (p *playback) send(address replay.Address, link remote.Link) error {
	sink, err := address.Sink(link, p.parts)
	if err == nil {
		err = p.Play(p.c.Context, sink)
	}
	p.unrouted = link.Unrouted()
	return err
}

func replayOptions(c *cli.Context) (options replay.Options, address replay.Address, err error) {
	address = replay.Address{As: c.String("as"), Exchange: c.String("exchange"), Original: c.Bool("original")}
	ways := slices.DeleteFunc([]string{"as", "exchange", "original"}, func(name string) bool { return !c.IsSet(name) })
	switch to := c.String("to"); {
	case !c.IsSet("stream") && !c.IsSet("queue"):
		return options, address, shell.Usagef("say what to replay with --stream NAME or --queue NAME; 'coney inspect' lists them")
	case len(ways) > 1:
		return options, address, shell.Usagef("choose one of --as, --exchange and --original")
	case len(ways) > 0 && to == "-":
		return options, address, shell.Usagef("--%s needs a file or a broker as --to", ways[0])
	case len(ways) > 0 && remote.IsMQTT(to):
		return options, address, shell.Usagef("--%s does not apply to MQTT, where each message is published under its own topic", ways[0])
	case to == "" || regexp.MustCompile(`^[^/\\]*:\d+$`).MatchString(to):
		return options, address, shell.Usagef("--to: write a broker's address as a URL that starts with coney://, amqp://, redis:// or mqtt://")
	case regexp.MustCompile(`^\d+$`).MatchString(to):
		return options, address, shell.Usagef("--to names where the messages go; the last offset is --through %s", to)
	case regexp.MustCompile(`(?i)\.(jsonl?|csv|txt|log)$`).MatchString(to) && !remote.IsURL(to):
		return options, address, shell.Usagef("--to FILE makes a coney file; for text, leave it out and write > %s", to)
	case len(ways) == 0 && isSameFile(to, fileArgument(c)):
		return options, address, shell.Usagef("--to names the file that is replayed, which would get its messages twice; --as names another stream in it")
	}
	options.Loop = c.Bool("loop")
	if c.IsSet("speed") {
		options.Speed, err = strconv.ParseFloat(strings.TrimSuffix(c.String("speed"), "x"), 64)
		if err != nil || !(options.Speed > 0) {
			return options, address, shell.Usagef("--speed: %q is not a number above 0, such as 0.5, 1 or 10", c.String("speed"))
		}
	}
	if c.IsSet("max-pause") {
		if options.MaxPause, err = durationFlag(c, "max-pause"); err != nil {
			return options, address, err
		}
		if !c.IsSet("speed") {
			warn(c, "--max-pause has no effect without --speed")
		}
	}
	return options, address, nil
}

func isSameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}

func runReplay(c *cli.Context) error {
	options, address, err := replayOptions(c)
	if err != nil {
		return err
	}
	to := c.String("to")
	return withPlayback(c, options, func(p *playback) (err error) {
		switch {
		case to == "-" && c.Bool("json"):
			return p.write(new(jsonl.Encoder).AppendLine, "")
		case to == "-":
			return p.write(func(b []byte, e *reader.Entry) []byte { return append(append(b, e.Body...), '\n') }, "")
		case remote.IsURL(to):
			err = p.sendToBroker(address, to)
		default:
			err = c.Set("db", to)
			if err == nil {
				err = withWriter(c, p.parts[0].File, func(link *remote.Coney) error { return p.send(address, link) })
			}
		}
		if err != nil {
			return err
		}
		return p.report()
	})
}

func (p *playback) sendToBroker(address replay.Address, to string) error {
	target, err := remote.Parse(to)
	if err != nil {
		return shell.Usagef("--to: %w", err)
	}
	withPassword(target, os.Getenv(shell.TargetPasswordVariable))
	link, err := remote.Dial(p.c.Context, target, remote.DefaultTimeout)
	if err == nil {
		defer link.Close() //nolint:errcheck // Only confirmed messages count as sent.
		defer context.AfterFunc(p.c.Context, func() { time.AfterFunc(confirmTimeout, func() { _ = link.Close() }) })()
		err = p.send(address, link)
	}
	if err != nil && p.c.Err() != nil {
		return errInterrupted
	} else if err != nil {
		return fmt.Errorf("%s://%s: %w", target.Scheme, target.Host, err)
	}
	return nil
}

func (p *playback) report() error {
	p.progress.clear()
	out := newOutput(p.c)
	if out.json {
		out.line(fmt.Sprintf(`{"replayed":%d,"unrouted":%d}`, p.Played, p.unrouted))
	} else {
		out.line("replayed " + plural(p.Played, "message"))
	}
	return out.flush()
}
