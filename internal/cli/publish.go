package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

func publishCommand() *cli.Command {
	return &cli.Command{
		Name: "publish", Usage: "send a message, or each line of standard input", ArgsUsage: "NAME [BODY]",
		Description: "NAME is a queue or a stream, or with --exchange a routing key. Without BODY, each line of standard\n" +
			"input is a message. The command succeeds only once the broker has confirmed every message.\n\n" +
			`With --json-lines, each line is an object such as {"key":"hall.temp","headers":{"unit":"C"},"body":21.5}.` + "\n" +
			"It may also have body_base64, and options below such as ttl and dedup. Flags give the defaults.",
		Flags: append(verbFlags("PUBLISH"),
			&cli.BoolFlag{Name: "whole", Usage: "send all of standard input as one message", DisableDefaultText: true},
			&cli.BoolFlag{Name: "json-lines", Usage: "each line is a JSON object that describes a message, as consume --json writes", DisableDefaultText: true}),
		Action: runPublish,
	}
}

// windowBytes is how much a publisher may send before it waits for confirms. It keeps those bytes for resending.
const windowBytes = 1 << 20

// interruptTimeout is how long an interrupted publisher waits for the outstanding confirms.
const interruptTimeout = 2 * time.Second

// publishBatch is a run of encoded PUBLISH commands, whose sequence numbers go from first to last.
type publishBatch struct {
	commands    []byte
	first, last int64
	lines       []int64 // with --json-lines, the number of each command's line
}

// publisher numbers its messages under a producer id. So it can resend the unconfirmed messages to the file's next
// holder, and each message is stored once.
type publisher struct {
	input    chan publishBatch
	inputErr error      // valid once input is closed
	json     *jsonLines // nil without --json-lines

	unconfirmed []publishBatch
	summary     publishSummary
	progress    *progress
	lostWrites  int
	lastLine    int64 // the number of the last JSON line that was sent
}

type publishSummary struct {
	Published  int64  `opt:"published,always"`
	Duplicates int64  `opt:"duplicates"`
	Unrouted   int64  `opt:"unrouted"`
	Offset     *int64 `opt:"offset"`
	ID         string `opt:"id"`

	dedup bool // --dedup or --unique is set; otherwise a duplicate of a message that this command has resent is not counted
}

func runPublish(c *cli.Context) error {
	r, err := newRequest(c, "PUBLISH", c.Args().First())
	if err != nil {
		return err
	}
	byLine := c.NArg() == 1 && !c.Bool("whole")
	switch {
	case c.Bool("json-lines") && !byLine:
		return shell.Usagef("--json-lines reads the lines of standard input, so it takes no BODY and no --whole")
	case byLine && c.IsSet("dedup"):
		return shell.Usagef(`--dedup names one message, so it needs BODY or --whole; with --json-lines, each line may have a "dedup"`)
	case byLine && c.IsSet("unique"):
		return shell.Usagef(`--unique names one job, so it needs BODY or --whole; with --json-lines, each line may have a "unique"`)
	case c.NArg() == 2 && c.Bool("whole"):
		return shell.Usagef("--whole reads standard input, so it takes no BODY")
	}
	p := &publisher{input: make(chan publishBatch), progress: newProgress(c, "published")}
	p.summary.dedup = c.IsSet("dedup") || c.IsSet("unique")
	if c.Bool("json-lines") {
		if p.json, err = newJSONLines(r, c.App.ErrWriter); err != nil {
			return err
		}
	}
	if f, ok := c.App.Reader.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		p.progress.terminal = nil // the progress line would overwrite what the user types
	}
	ctx, cancel := context.WithCancel(c.Context)
	defer cancel()
	var start sync.Once
	err = throughHolder(c, access{}, func(l *link) error {
		// The goroutine may stay blocked in a read of standard input, until the process ends.
		start.Do(func() {
			warnIfTransient(c, l)
			go p.encodeInput(ctx, c, &batchEncoder{head: r.AppendHead(nil), producer: rand.Text()[:20], limit: l.MaxMessageBytes})
		})
		return p.sendAll(ctx, l)
	})
	p.progress.finish(p.summary.Published)
	switch {
	case err == nil:
		return p.report(c)
	case errors.Is(err, message.ErrConflict): // the broker expects a number that it has confirmed already
		return fmt.Errorf("the broker has lost some of the %s that it confirmed, as it may in a crash under --sync: %w", plural(p.summary.Published, "message"), err)
	case p.json != nil:
		return p.atUnconfirmedLine(err)
	case byLine && (p.summary.Published > 0 || errors.Is(err, message.ErrTooLarge)):
		return fmt.Errorf("line %d: %w; all lines before it are stored", p.summary.Published+1, err)
	}
	return err
}

// atUnconfirmedLine adds the number of the first JSON line that was sent and not confirmed to an error. If there is no
// such line, the error is from the input and names its line already, or it is about no line.
func (p *publisher) atUnconfirmedLine(err error) error {
	seq := p.summary.Published + 1
	for _, batch := range p.unconfirmed {
		if seq >= batch.first && seq <= batch.last {
			return afterStoredLines(fmt.Errorf("line %d: %w", batch.lines[seq-batch.first], err), p.summary.Published)
		}
	}
	if errors.Is(err, errInterrupted) && p.lastLine > 0 {
		return afterStoredLines(fmt.Errorf("line %d: %w", p.lastLine+1, err), p.summary.Published)
	}
	return err
}

func (p *publisher) report(c *cli.Context) error {
	if p.summary.Published == 0 {
		warn(c, "standard input is empty, so nothing was published")
	}
	out := newOutput(c)
	if out.json {
		out.line(option.JSON(p.summary))
	} else if n := p.summary.Unrouted; n > 0 {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "coney: dropped %s that matched no binding; --mandatory makes that an error\n", plural(n, "message"))
	} else if c.IsSet("unique") && p.summary.Duplicates > 0 {
		hint(c, "dropped as a duplicate: a job with that key waits or runs")
	}
	return out.flush()
}

// batchEncoder encodes bodies as PUBLISH commands. It collects them in one batch until the input has to be read again.
type batchEncoder struct {
	head     []byte
	producer string
	limit    int
	current  publishBatch
}

func (e *batchEncoder) add(body []byte) {
	p := &e.current
	p.last++
	if len(p.commands) == 0 {
		p.first = p.last
	}
	p.commands = proto.AppendBody(proto.AppendSequence(append(p.commands, e.head...), e.producer, p.last), body)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }

func (p *publisher) encodeInput(ctx context.Context, c *cli.Context, e *batchEncoder) {
	defer close(p.input)
	handOver := func() {
		if len(e.current.commands) > 0 {
			select {
			case p.input <- e.current:
			case <-ctx.Done():
			}
			e.current.commands = make([]byte, 0, min(len(e.current.commands), windowBytes))
			e.current.lines = nil
		}
	}
	defer handOver()
	tooLarge := fault.New(message.ErrTooLarge, "the message is larger than the limit of %d bytes", e.limit)
	if c.NArg() == 2 {
		e.add([]byte(c.Args().Get(1)))
		return
	}
	if c.Bool("whole") {
		body, err := io.ReadAll(io.LimitReader(c.App.Reader, int64(e.limit)+1))
		p.inputErr = err
		if len(body) > e.limit {
			p.inputErr = tooLarge
		} else if err == nil {
			e.add(body)
		}
		return
	}
	input := readerFunc(func(b []byte) (int, error) {
		handOver()
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return c.App.Reader.Read(b)
	})
	if p.json != nil {
		p.inputErr = p.json.encode(input, e)
		return
	}
	for lines := conn.NewReader(input); ; {
		line, err := lines.ReadLine(e.limit)
		if err == nil || errors.Is(err, io.EOF) && len(line) > 0 {
			e.add(line)
		}
		switch {
		case errors.Is(err, conn.ErrLineTooLong):
			p.inputErr = tooLarge
		case err == nil:
			continue
		case !errors.Is(err, io.EOF):
			p.inputErr = fmt.Errorf("cannot read standard input: %w", err)
		}
		return
	}
}

// sendAll resends the unconfirmed messages, sends the rest of the input, and waits for every confirm. After an
// interrupt it stops reading the input, but still waits, so that it can report how many messages are stored.
func (p *publisher) sendAll(ctx context.Context, l *link) error {
	var confirmed atomic.Int64
	next, lastResent := p.summary.Published+1, int64(0)
	if len(p.unconfirmed) > 0 {
		next, lastResent = p.unconfirmed[0].first, p.unconfirmed[len(p.unconfirmed)-1].last
	}
	before := p.summary.Published
	confirmed.Store(before)
	advanced, failed := make(chan struct{}, 1), make(chan error, 1)
	go func() { failed <- p.readConfirms(l, next, lastResent, &confirmed, advanced) }()

	// The watchdog closes the link if the holder stops confirming. throughHolder then reconnects, and reports the
	// holder if that fails too.
	watchdog := time.AfterFunc(replyTimeout, func() { _ = l.Close() })
	defer watchdog.Stop()
	window := 0
	for _, sent := range p.unconfirmed {
		window += len(sent.commands)
		_, _ = l.Conn.Write(sent.commands) // readConfirms reports a broken link
	}
	defer context.AfterFunc(ctx, func() { time.AfterFunc(interruptTimeout, func() { _ = l.Close() }) })()
	interrupted, inputOver := ctx.Done(), false
	for !inputOver || len(p.unconfirmed) > 0 {
		if len(p.unconfirmed) == 0 {
			watchdog.Stop()
		}
		input := p.input
		if inputOver || window > windowBytes {
			input = nil
		}
		select {
		case more, ok := <-input:
			inputOver = !ok
			if ok {
				if len(p.unconfirmed) == 0 {
					watchdog.Reset(replyTimeout)
				}
				p.unconfirmed, window = append(p.unconfirmed, more), window+len(more.commands)
				if len(more.lines) > 0 {
					p.lastLine = more.lines[len(more.lines)-1]
				}
				_, _ = l.Conn.Write(more.commands)
			}
		case <-advanced:
			watchdog.Reset(replyTimeout)
			for len(p.unconfirmed) > 0 && p.unconfirmed[0].last <= confirmed.Load() {
				window -= len(p.unconfirmed[0].commands)
				p.unconfirmed[0] = publishBatch{}
				p.unconfirmed = p.unconfirmed[1:]
			}
			p.progress.update(confirmed.Load())
		case <-interrupted:
			interrupted, inputOver = nil, true
		case err := <-failed:
			return p.afterFailure(err, before)
		}
	}
	_ = l.Close()
	_ = <-failed //nolint:staticcheck // The error only reports that the link was closed above.
	if ctx.Err() != nil {
		return errInterrupted
	}
	return p.inputErr
}

// afterFailure returns ErrLost, which makes the command retry, for a write whose outcome is unknown.
// It gives up after maxLostWrites such writes without progress.
func (p *publisher) afterFailure(err error, publishedBefore int64) error {
	if p.summary.Published > publishedBefore {
		p.lostWrites = 0
	}
	if errors.Is(err, message.ErrOutcomeUnknown) && p.lostWrites < maxLostWrites {
		p.lostWrites++
		return proto.ErrLost
	}
	return err
}

// readConfirms counts the replies in p.summary, which no other goroutine may use until it returns. It returns only with
// an error, and closes the link.
func (p *publisher) readConfirms(l *link, seq, lastResent int64, confirmed *atomic.Int64, advanced chan<- struct{}) error {
	defer func() { _ = l.Close() }()
	for s := &p.summary; ; {
		kind, err := l.Receive()
		if err != nil {
			return err
		} else if l.ShuttingDown {
			return proto.ErrLost
		}
		if kind == proto.Reply {
			if seq > s.Published {
				s.count(l, seq <= lastResent)
			}
			seq++
		}
		if l.Idle() {
			confirmed.Store(s.Published)
			select {
			case advanced <- struct{}{}:
			default:
			}
		}
	}
}

func (s *publishSummary) count(l *link, resent bool) {
	s.Published++
	if len(l.Frame.Options) == 0 {
		return
	}
	if l.Option("duplicate") != "" && (s.dedup || !resent) {
		s.Duplicates++
	}
	if l.Option("routed") != "" {
		s.Unrouted++
	}
	if offset, err := strconv.ParseInt(l.Option("offset"), 10, 64); err == nil {
		s.Offset, s.ID = &offset, l.Option("id")
	}
}
