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
	// pipeBytes and fileBytes are the sizes of one write. A write of up to pipeBytes does not block if the pipe is
	// writable.
	pipeBytes = 4096
	fileBytes = 64 << 10
)

// consumer writes messages out, and then acknowledges them. If the file's holder is killed between the two steps, the
// messages are delivered again. The consumer recognises them by position and time, and acknowledges them without
// writing them twice.
type consumer struct {
	out      *output
	pipe     *os.File // the output, if a write to it can block
	progress *progress
	request  proto.Request
	acks     bool
	resumes  bool  // it resumes by offset, as an unnamed consumer of a stream must
	limit    int64 // the value of --count, or 0 for no limit
	written  int64
	next     int64 // the offset to resume from, or -1

	inDoubt map[identity]struct{} // messages written on an earlier link, whose acknowledgement was not confirmed
	recent  []identity            // messages written on this link, whose acknowledgement is not confirmed yet, in order
	acking  []int                 // for each command that awaits its reply, how many of recent it acknowledges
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
	k.limit, _ = strconv.ParseInt(c.String("count"), 10, 64)
	if c.IsSet("count") && k.limit <= 0 {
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
	how := access{json: k.out.json}
	if !follows && k.resumes {
		if how.onlyReads, err = canConsumeUnmigrated(c); err != nil {
			return err
		}
	}
	err = throughHolder(c, how, func(l *link) error { return k.run(c.Context, l) })
	k.progress.finish(k.written)
	startedAtStreamEnd := k.next > 0 && k.resumes && !c.IsSet("from")
	foundNothing := err == nil && k.written == 0 && !follows
	if foundNothing && startedAtStreamEnd && isTerminal(c.App.ErrWriter) {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "coney: a stream is read from its next entry; --from first reads all of it, and --follow waits")
	}
	if errors.Is(err, errInterrupted) && follows {
		return nil
	}
	return err
}

// nextRequest prepares for a new link, and returns the request that continues where the last link stopped.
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
	if k.reachedLimit() && k.acks {
		r = r.With("drain", "true")
	}
	return r
}

func (k *consumer) reachedLimit() bool { return k.limit > 0 && k.written == k.limit }

func (k *consumer) run(ctx context.Context, l *link) error {
	r := k.nextRequest()
	if k.reachedLimit() && len(k.inDoubt) == 0 {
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
		// Messages that were not written are returned as unseen, so that they do not count toward a delivery limit.
		k.ack(l)
		k.send(l, request("CANCEL", tag), 0)
		k.send(l, request("NACK", "0").With("multiple", "true").With("unseen", "true"), 0)
	}
	for timeout := time.After(replyTimeout); len(k.acking) > 0; {
		n := in.take(receivedBytes)
		k.applyReplies(n.replies)
		if n.err != nil && len(k.acking) > 0 {
			return cmp.Or(outcome, n.err)
		} else if len(k.acking) > 0 {
			select {
			case <-in.arrived:
			case <-timeout:
				return cmp.Or(outcome, proto.ErrLost)
			}
		}
	}
	return outcome
}

// copy writes messages as they arrive, until it has written all that were asked for, is interrupted, or fails.
func (k *consumer) copy(ctx context.Context, l *link, in *receiver) error {
	var waiting []received
	for freed, before := 0, k.written; ; {
		n := in.take(freed)
		k.applyReplies(n.replies)
		waiting, freed = append(waiting, n.messages...), 0
		// Repeats come first on a link, and must be acknowledged even if the limit is reached.
		pastRepeats := k.written > before || len(waiting) > 0 && !k.isRepeat(waiting[0])
		drained := n.done && len(waiting) == 0
		switch {
		case k.reachedLimit() && pastRepeats, drained:
			return nil
		case ctx.Err() != nil:
			return errInterrupted
		case n.shuttingDown:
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
			waiting, freed = waiting[count:], bytes
			if k.unacked >= consumePrefetch/4 {
				k.ack(l)
			}
		}
	}
}

func (k *consumer) isRepeat(m received) bool {
	_, repeat := k.inDoubt[m.id]
	return repeat
}

// write writes the first waiting message, and as many more as fit in one write. It skips repeats, but includes them in
// its results.
func (k *consumer) write(waiting []received) (count, bytes int, err error) {
	room, written := fileBytes, k.written
	if k.pipe != nil {
		room = pipeBytes
	}
	for _, m := range waiting {
		if !k.isRepeat(m) {
			atLimit := k.limit > 0 && written == k.limit
			isFull := count > 0 && bytes+count+len(m.text) >= room
			if atLimit || isFull {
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
		delete(k.inDoubt, m.id)
		if m.offset >= 0 {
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
	_ = l.Send(r) // the receiver reports a broken link
}

// applyReplies forgets the messages whose acknowledgement these replies confirm.
func (k *consumer) applyReplies(replies int) {
	for ; replies > 0 && len(k.acking) > 0; replies-- {
		k.recent, k.acking = k.recent[k.acking[0]:], k.acking[1:]
	}
}
