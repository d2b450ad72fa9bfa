package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"
)

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name: "consume", Usage: "write the bodies of a queue's or a stream's messages, one a line", ArgsUsage: "NAME",
		Description: "It stops when no message is left, unless --follow, and acknowledges only what it has written out.\n" +
			"A stream is read from its next entry unless --from says otherwise.",
		Flags: append(verbFlags("CONSUME", "auto-ack", "drain", "details"),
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

const consumePrefetch = 2000

// consumer writes messages out, and then acknowledges them. When the holder changes in between, they
// come again; it knows them by place and time, and acknowledges them without writing them twice.
type consumer struct {
	out      *output
	progress *progress
	request  request
	acks     bool
	resumes  bool  // by offset, as a stream's consumer with no name does
	limit    int64 // 0 is none
	written  int64
	next     int64 // the offset to resume from, or -1

	inDoubt map[identity]struct{} // written, on an earlier link, and not known to be acknowledged
	recent  []identity            // the same on this link, in order
	acking  []int                 // how many of recent each unanswered ACK covers
	unacked int
	lastTag string
}

type identity struct{ place, time string }

func runConsumer(c *cli.Context, verb string) error {
	r, err := newRequest(c, verb, c.Args().First())
	if err != nil {
		return err
	}
	k := &consumer{
		out: newOutput(c), progress: newProgress(c, "consumed"), request: r.with("details", "true"), next: -1,
		acks: verb == "CONSUME", resumes: !c.IsSet("consumer") && !c.IsSet("group"), inDoubt: map[identity]struct{}{},
	}
	if k.limit, _ = strconv.ParseInt(c.String("count"), 10, 64); c.IsSet("count") && k.limit <= 0 {
		return usagef("--count must be 1 or more")
	}
	follows := c.Bool("follow") || !k.acks
	if !follows {
		k.request = k.request.with("drain", "true")
	}
	if k.acks && !c.IsSet("prefetch") {
		k.request = k.request.withNumber("prefetch", consumePrefetch)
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

func (k *consumer) nextRequest() request {
	for _, id := range k.recent {
		k.inDoubt[id] = struct{}{}
	}
	k.recent, k.acking, k.unacked = nil, nil, 0
	r := k.request
	if k.resumes && k.next >= 0 {
		r = r.withNumber("from", k.next)
		clear(k.inDoubt)
	}
	if k.limit > 0 {
		r = r.withNumber("count", k.limit-k.written+int64(len(k.inDoubt)))
	}
	if k.limit > 0 && k.written == k.limit && k.acks {
		r = r.with("drain", "true")
	}
	return r
}

func (k *consumer) run(ctx context.Context, l *link) (err error) {
	r := k.nextRequest()
	if k.limit > 0 && k.written == k.limit && len(k.inDoubt) == 0 {
		return nil
	}
	if err := l.call(r); err != nil {
		return err
	}
	if start, err := strconv.ParseInt(l.get("offset"), 10, 64); err == nil {
		k.next = start
	}
	// An interrupt ends the wait for messages. What was acknowledged by then is carried out, since
	// the holder runs all that it has received.
	defer context.AfterFunc(ctx, func() { _ = l.SetReadDeadline(time.Now()) })()
	for done := false; err == nil && (!done && !l.leaving || len(k.acking) > 0); {
		var kind string
		switch kind, err = l.receive(); {
		case err != nil:
		case kind == replyFrame && len(k.acking) > 0:
			k.recent, k.acking = k.recent[k.acking[0]:], k.acking[1:]
		case kind == messageFrame && !done:
			done = !k.write(l)
		case kind == noticeFrame && l.word(0, "notice") == "done":
			done = true
		}
		if err != nil || done || l.leaving || l.idle() || k.unacked >= consumePrefetch/4 {
			if err := k.settle(l); err != nil {
				return err
			}
		}
		if done && len(k.acking) == 0 {
			return nil
		}
	}
	if ctx.Err() != nil {
		return errInterrupted
	} else if err == nil {
		return errLinkLost
	}
	return err
}

// write writes a message out unless that was done before, and returns false if it is one too many.
func (k *consumer) write(l *link) bool {
	offset := l.get("offset")
	id := identity{offset + l.get("position"), l.get("time")}
	if _, repeat := k.inDoubt[id]; repeat {
		delete(k.inDoubt, id)
	} else if k.limit > 0 && k.written == k.limit {
		return false
	} else if k.written++; k.out.json {
		k.out.line(string(without(l.object, "op", "consumer", "tag")))
	} else {
		k.out.body(l.frame.Body)
	}
	if n, err := strconv.ParseInt(offset, 10, 64); offset != "" && err == nil {
		k.next = n + 1
	}
	if k.acks {
		k.recent, k.lastTag = append(k.recent, id), l.word(1, "tag")
		k.unacked++
	}
	return true
}

func (k *consumer) settle(l *link) error {
	if err := k.out.flush(); err != nil {
		return err
	}
	if k.progress.update(k.written); k.unacked > 0 {
		k.acking, k.unacked = append(k.acking, k.unacked), 0
		_ = l.send(request{verb: "ACK", args: []string{k.lastTag}}.with("multiple", "true")) // receive hears of a failure too
	}
	return nil
}
