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
			"input is a message. The command succeeds only once every message is synced to disk.",
		Flags:  append(verbFlags("PUBLISH"), &cli.BoolFlag{Name: "whole", Usage: "send all of standard input as one message", DisableDefaultText: true}),
		Action: runPublish,
	}
}

// windowBytes is how much a publisher sends ahead of the confirms, and keeps for resending.
const windowBytes = 1 << 20

// interruptPatience is how long an interrupted publisher waits to hear how far it got.
const interruptPatience = 2 * time.Second

// parcel is some encoded PUBLISH commands, numbered from first to last.
type parcel struct {
	commands    []byte
	first, last int64
}

// publisher numbers its messages under a producer id, so that it can send the unconfirmed ones again
// to the file's next holder, and each is stored once.
type publisher struct {
	input    chan parcel
	inputErr error // valid once input is closed

	unconfirmed []parcel
	summary     publishSummary
	progress    *progress
	lostWrites  int
}

type publishSummary struct {
	Published  int64  `opt:"published,always"`
	Duplicates int64  `opt:"duplicates"`
	Unrouted   int64  `opt:"unrouted"`
	Offset     *int64 `opt:"offset"`
	ID         string `opt:"id"`

	dedup bool // without an id, a duplicate is only this command's own resend
}

func runPublish(c *cli.Context) error {
	r, err := newRequest(c, "PUBLISH", c.Args().First())
	if err != nil {
		return err
	}
	byLine := c.NArg() == 1 && !c.Bool("whole")
	if byLine && c.IsSet("dedup") {
		return shell.Usagef("--dedup names one message, so it needs BODY or --whole")
	} else if c.NArg() == 2 && c.Bool("whole") {
		return shell.Usagef("--whole reads standard input, so it takes no BODY")
	}
	p := &publisher{input: make(chan parcel), progress: newProgress(c, "published")}
	p.summary.dedup = c.IsSet("dedup")
	if f, ok := c.App.Reader.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		p.progress.terminal = nil // it would write over what is being typed
	}
	ctx, cancel := context.WithCancel(c.Context)
	defer cancel()
	var start sync.Once
	err = throughHolder(c, access{}, func(l *link) error {
		// The goroutine may stay blocked in a read of standard input, until the process ends.
		start.Do(func() {
			warnIfTransient(c, l)
			go p.encodeInput(ctx, c, &parceller{head: r.AppendHead(nil), producer: rand.Text()[:20], limit: l.MaxMessageBytes})
		})
		return p.sendAll(ctx, l)
	})
	p.progress.finish(p.summary.Published)
	if err != nil && byLine && (p.summary.Published > 0 || errors.Is(err, message.ErrTooLarge)) {
		return fmt.Errorf("line %d: %w; all lines before it are stored", p.summary.Published+1, err)
	} else if err != nil {
		return err
	}
	return p.report(c)
}

func (p *publisher) report(c *cli.Context) error {
	out := newOutput(c)
	if out.json {
		out.line(option.JSON(p.summary))
	} else if n := p.summary.Unrouted; n > 0 {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "coney: dropped %s that matched no binding; --mandatory makes that an error\n", plural(n, "message"))
	}
	return out.flush()
}

// parceller encodes bodies, and gathers them for as long as more are at hand.
type parceller struct {
	head     []byte
	producer string
	limit    int
	current  parcel
}

func (e *parceller) add(body []byte) {
	p := &e.current
	if p.last++; len(p.commands) == 0 {
		p.first = p.last
	}
	p.commands = proto.AppendBody(proto.AppendSequence(append(p.commands, e.head...), e.producer, p.last), body)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }

func (p *publisher) encodeInput(ctx context.Context, c *cli.Context, e *parceller) {
	defer close(p.input)
	handOver := func() {
		if len(e.current.commands) > 0 {
			select {
			case p.input <- e.current:
			case <-ctx.Done():
			}
			e.current.commands = make([]byte, 0, min(len(e.current.commands), windowBytes))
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
		if p.inputErr = err; len(body) > e.limit {
			p.inputErr = tooLarge
		} else if err == nil {
			e.add(body)
		}
		return
	}
	lines := conn.NewReader(readerFunc(func(b []byte) (int, error) {
		if handOver(); ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return c.App.Reader.Read(b)
	}))
	for {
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

// sendAll sends what is unconfirmed and then the rest of the input, and waits for every confirm.
// When interrupted it stops reading, and still waits, so that it can say how far it got.
func (p *publisher) sendAll(ctx context.Context, l *link) error {
	var confirmed atomic.Int64
	next := p.summary.Published + 1
	if len(p.unconfirmed) > 0 {
		next = p.unconfirmed[0].first
	}
	before := p.summary.Published
	confirmed.Store(before)
	advanced, failed := make(chan struct{}, 1), make(chan error, 1)
	go func() { failed <- p.readConfirms(l, next, &confirmed, advanced) }()

	// A holder that has stopped answering is left, and then named when it does not greet either.
	watchdog := time.AfterFunc(answerPatience, func() { _ = l.Close() })
	defer watchdog.Stop()
	window := 0
	for _, sent := range p.unconfirmed {
		window += len(sent.commands)
		_, _ = l.Conn.Write(sent.commands) // readConfirms hears of a failure too
	}
	defer context.AfterFunc(ctx, func() { time.AfterFunc(interruptPatience, func() { _ = l.Close() }) })()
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
			if inputOver = !ok; ok {
				if len(p.unconfirmed) == 0 {
					watchdog.Reset(answerPatience)
				}
				p.unconfirmed, window = append(p.unconfirmed, more), window+len(more.commands)
				_, _ = l.Conn.Write(more.commands)
			}
		case <-advanced:
			watchdog.Reset(answerPatience)
			for len(p.unconfirmed) > 0 && p.unconfirmed[0].last <= confirmed.Load() {
				window -= len(p.unconfirmed[0].commands)
				p.unconfirmed[0] = parcel{}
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
	_ = <-failed //nolint:staticcheck // It can only be the closing above.
	if ctx.Err() != nil {
		return errInterrupted
	}
	return p.inputErr
}

func (p *publisher) afterFailure(err error, publishedBefore int64) error {
	if p.summary.Published > publishedBefore {
		p.lostWrites = 0
	}
	if errors.Is(err, message.ErrOutcomeUnknown) && p.lostWrites < mostLostWrites {
		p.lostWrites++
		return proto.ErrLost
	}
	return err
}

// readConfirms owns the summary until it returns, which it does only with an error, closing the link.
func (p *publisher) readConfirms(l *link, seq int64, confirmed *atomic.Int64, advanced chan<- struct{}) error {
	defer l.Close()
	for s := &p.summary; ; {
		kind, err := l.Receive()
		if err != nil {
			return err
		} else if l.ShuttingDown {
			return proto.ErrLost
		}
		if kind == proto.Reply {
			if seq > s.Published {
				s.count(l)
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

func (s *publishSummary) count(l *link) {
	s.Published++
	if len(l.Frame.Options) == 0 {
		return
	}
	if l.Option("duplicate") != "" && s.dedup {
		s.Duplicates++
	}
	if l.Option("routed") != "" {
		s.Unrouted++
	}
	if offset, err := strconv.ParseInt(l.Option("offset"), 10, 64); err == nil {
		s.Offset, s.ID = &offset, l.Option("id")
	}
}
