package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/proto"
)

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name: "consume", Usage: "write the bodies of a queue's or a stream's messages, one a line", ArgsUsage: "NAME",
		Description: "It stops when no message is left, unless --follow, and acknowledges only what it has written out.\n" +
			"A stream is read from its next entry unless --from says otherwise.",
		Flags: append(verbFlags("CONSUME", "auto-ack", "drain", "details", "attempts"),
			&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "wait for more messages", DisableDefaultText: true}),
		Action: func(c *cli.Context) error { return runConsumer(c, "CONSUME") },
	}
}

func subscribeCommand() *cli.Command {
	return &cli.Command{
		Name: "subscribe", Usage: "write the bodies that an exchange routes from now on, without storing them", ArgsUsage: "EXCHANGE",
		Flags:  verbFlags("SUBSCRIBE", "details"),
		Action: func(c *cli.Context) error { return runConsumer(c, "SUBSCRIBE") },
	}
}

const (
	consumePrefetch = 2000
	// A write of up to pipeBytes to a pipe that has room does not block.
	pipeBytes = 4096
	fileBytes = 64 << 10
)

// consumer writes messages out, and then acknowledges them. When the holder is killed in between, they
// come again; it knows them by place and time, and acknowledges them without writing them twice.
type consumer struct {
	out      *output
	pipe     *os.File // the output, if a write to it can block
	progress *progress
	request  proto.Request
	acks     bool
	resumes  bool  // by offset, as a stream's consumer with no name does
	limit    int64 // 0 is none
	written  int64
	next     int64 // the offset to resume from, or -1

	inDoubt map[identity]struct{} // written, on an earlier link, and not known to be acknowledged
	recent  []identity            // the same on this link, in order
	acking  []int                 // how many of recent each unanswered command covers
	unacked int
	lastTag string
}

func runConsumer(c *cli.Context, verb string) error {
	r, err := newRequest(c, verb, c.Args().First())
	if err != nil {
		return err
	}
	k := &consumer{
		out: newOutput(c), progress: newProgress(c, "consumed"), request: r.With("details", "true"), next: -1,
		acks: verb == "CONSUME", resumes: !c.IsSet("consumer") && !c.IsSet("group"), inDoubt: map[identity]struct{}{},
	}
	if k.limit, _ = strconv.ParseInt(c.String("count"), 10, 64); c.IsSet("count") && k.limit <= 0 {
		return shell.Usagef("--count must be 1 or more")
	}
	if f, ok := c.App.Writer.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0 {
			k.pipe = f
		}
	}
	follows := c.Bool("follow") || !k.acks
	if !follows {
		k.request = k.request.With("drain", "true")
	}
	if k.acks { // no message can crash this command, so being killed uses up no attempts
		k.request = k.request.With("attempts", "failed")
	}
	if k.acks && !c.IsSet("prefetch") {
		k.request = k.request.WithNumber("prefetch", consumePrefetch)
	}
	if follows || k.out.terminal {
		k.progress.terminal = nil
	}
	err = throughHolder(c, access{json: k.out.json}, func(l *link) error { return k.run(c.Context, l) })
	k.progress.finish(k.written)
	if err == nil && k.written == 0 && k.next > 0 && !follows && k.resumes && !c.IsSet("from") && isTerminal(c.App.ErrWriter) {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "coney: a stream is read from its next entry; --from first reads all of it, and --follow waits")
	}
	if errors.Is(err, errInterrupted) && follows {
		return nil
	}
	return err
}

func (k *consumer) nextRequest() proto.Request {
	for _, id := range k.recent {
		k.inDoubt[id] = struct{}{}
	}
	k.recent, k.acking, k.unacked = nil, nil, 0
	r := k.request
	if k.resumes && k.next >= 0 {
		r = r.WithNumber("from", k.next)
		clear(k.inDoubt)
	}
	if k.limit > 0 {
		r = r.WithNumber("count", k.limit-k.written+int64(len(k.inDoubt)))
	}
	if k.satisfied() && k.acks {
		r = r.With("drain", "true")
	}
	return r
}

func (k *consumer) satisfied() bool { return k.limit > 0 && k.written == k.limit }

func (k *consumer) run(ctx context.Context, l *link) error {
	r := k.nextRequest()
	if k.satisfied() && len(k.inDoubt) == 0 {
		return nil
	}
	if _, err := l.ask(ctx, r, true); err != nil {
		return err
	}
	if start, err := strconv.ParseInt(l.Option("offset"), 10, 64); err == nil {
		k.next = start
	}
	tag, in := l.Word(0, "consumer"), startReceiver(l, k.out)
	defer in.stop(l)
	outcome := k.copy(ctx, l, in)
	if k.acks {
		// What was not written goes back as if it had never left, so that it counts toward no limit.
		k.ack(l)
		k.send(l, request("CANCEL", tag), 0)
		k.send(l, request("NACK", "0").With("multiple", "true").With("unseen", "true"), 0)
	}
	for patience := time.After(answerPatience); len(k.acking) > 0; {
		n := in.take(receivedBytes)
		if k.count(n.replies); n.err != nil && len(k.acking) > 0 {
			return cmp.Or(outcome, n.err)
		} else if len(k.acking) > 0 {
			select {
			case <-in.arrived:
			case <-patience:
				return cmp.Or(outcome, proto.ErrLost)
			}
		}
	}
	return outcome
}

// copy writes messages as they come, until it has all that it wants or must stop.
func (k *consumer) copy(ctx context.Context, l *link, in *receiver) error {
	var waiting []received
	for freed, before := 0, k.written; ; {
		n := in.take(freed)
		k.count(n.replies)
		waiting, freed = append(waiting, n.messages...), 0
		switch {
		case k.satisfied() && (k.written > before || len(waiting) > 0 && !k.isRepeat(waiting[0])), n.done && len(waiting) == 0:
			return nil
		case ctx.Err() != nil:
			return errInterrupted
		case n.leaving:
			return proto.ErrLost
		case n.err != nil && (k.acks || len(waiting) == 0):
			return n.err
		case len(waiting) == 0:
			k.ack(l)
			select {
			case <-in.arrived:
			case <-ctx.Done():
			}
		case k.pipe != nil && !awaitWritable(k.pipe, 0):
			k.ack(l)
			awaitWritable(k.pipe, 50*time.Millisecond)
		default:
			count, bytes, err := k.write(waiting)
			if err != nil {
				return err
			}
			clear(waiting[:count])
			if waiting, freed = waiting[count:], bytes; k.unacked >= consumePrefetch/4 {
				k.ack(l)
			}
		}
	}
}

func (k *consumer) isRepeat(m received) bool {
	_, repeat := k.inDoubt[m.id]
	return repeat
}

// write writes the first of these messages, and as many more as one write takes.
func (k *consumer) write(waiting []received) (count, bytes int, err error) {
	room, written := fileBytes, k.written
	if k.pipe != nil {
		room = pipeBytes
	}
	for _, m := range waiting {
		if !k.isRepeat(m) {
			if written == k.limit && k.limit > 0 || count > 0 && bytes+count+len(m.text) >= room {
				break
			}
			_, _ = k.out.Write(m.text)
			_ = k.out.WriteByte('\n')
			written++
		}
		count, bytes = count+1, bytes+len(m.text)
	}
	if err := k.out.flush(); err != nil {
		return 0, 0, err
	}
	for _, m := range waiting[:count] {
		if delete(k.inDoubt, m.id); m.offset >= 0 {
			k.next = m.offset + 1
		}
		if k.acks {
			k.recent, k.lastTag = append(k.recent, m.id), m.tag
			k.unacked++
		}
	}
	k.written = written
	k.progress.update(written)
	return count, bytes, nil
}

func (k *consumer) ack(l *link) {
	if k.unacked > 0 {
		k.send(l, request("ACK", k.lastTag).With("multiple", "true"), k.unacked)
		k.unacked = 0
	}
}

func (k *consumer) send(l *link, r proto.Request, covers int) {
	k.acking = append(k.acking, covers)
	_ = l.Send(r) // the receiver hears of a failure too
}

func (k *consumer) count(replies int) {
	for ; replies > 0 && len(k.acking) > 0; replies-- {
		k.recent, k.acking = k.recent[k.acking[0]:], k.acking[1:]
	}
}
