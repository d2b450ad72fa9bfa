package cli

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
)

func requestCommand() *cli.Command {
	return &cli.Command{
		Name: "request", Usage: "send a message, and write the reply that its consumer sends", ArgsUsage: "NAME [BODY]",
		Description: "Without BODY, all of standard input is the message. Unless --ttl is given, a request that no consumer\n" +
			"has taken by the timeout expires.",
		Flags: append(verbFlags("PUBLISH", "reply-to", "mandatory"),
			&cli.StringFlag{Name: "timeout", Value: "30s", Usage: "wait for the reply for this `DURATION`"}),
		Action: runRequest,
	}
}

// largestRequest bounds what is read from standard input. No broker can be set to take a larger message.
const largestRequest = 512 << 20

// requester sends one request. It tries again on a new link only if the broker has certainly not stored the request.
type requester struct {
	publish proto.Request
	body    []byte
	timeout time.Duration
	out     *output
}

func runRequest(c *cli.Context) (err error) {
	q := &requester{body: []byte(c.Args().Get(1)), out: newOutput(c)}
	if q.timeout, err = durationFlag(c, "timeout"); err != nil {
		return err
	}
	if q.timeout <= 0 {
		return shell.Usagef("--timeout must be more than 0")
	}
	if q.publish, err = newRequest(c, "PUBLISH", c.Args().First()); err != nil {
		return err
	}
	q.publish = q.publish.With("mandatory", "true")
	if !c.IsSet("ttl") {
		q.publish = q.publish.With("ttl", option.FormatDuration(min(q.timeout, core.LongestWait)))
	}
	if !c.IsSet("correlation-id") {
		q.publish = q.publish.With("correlation-id", rand.Text())
	}
	if c.NArg() == 1 {
		if q.body, err = readRequest(c); err != nil {
			return err
		}
	}
	return throughHolder(c, access{json: q.out.json}, func(l *link) error { return q.run(c.Context, l) })
}

// readRequest reads standard input. After an interrupt, its goroutine may stay blocked until the process ends.
func readRequest(c *cli.Context) ([]byte, error) {
	var body []byte
	done := make(chan error, 1)
	go func() {
		var err error
		body, err = shell.Read("standard input", c.App.Reader, largestRequest)
		done <- err
	}()
	select {
	case err := <-done:
		return body, err
	case <-c.Done():
		return nil, errInterrupted
	}
}

func (q *requester) run(ctx context.Context, l *link) error {
	if len(q.body) > l.MaxMessageBytes {
		return fmt.Errorf("the message is larger than the limit of %d bytes", l.MaxMessageBytes)
	}
	if _, err := l.ask(ctx, request("REPLIES"), true); err != nil {
		return err
	} else if l.ShuttingDown {
		return proto.ErrShuttingDown
	}
	publish := q.publish.With("reply-to", l.Option("address"))
	waiting, release := context.WithTimeout(ctx, q.timeout)
	defer release()
	isStored := false
	err := l.withTimeout(waiting, 0, func() error {
		if err := q.send(l, publish); err != nil {
			return err
		}
		isStored = true
		return q.awaitReply(l)
	})
	switch {
	case !errors.Is(err, proto.ErrLost):
		return err
	case ctx.Err() != nil:
		return errInterrupted
	case waiting.Err() != nil:
		return fmt.Errorf("no reply came within %s", option.FormatDuration(q.timeout))
	case l.ShuttingDown && !isStored: // such a broker answers every command that it has run
		return err
	}
	return errors.New("the broker stopped or gave up the file before the reply came; the request may still be worked on")
}

func (q *requester) send(l *link, publish proto.Request) error {
	var err error
	if q.out.json {
		err = l.Call(publish.With("body_base64", base64.StdEncoding.EncodeToString(q.body)), nil)
	} else {
		_, _ = l.Conn.Write(proto.AppendBody(publish.AppendHead(nil), q.body)) // AwaitReply reports a broken link
		err = l.AwaitReply(nil)
	}
	if err == nil && l.Option("duplicate") != "" {
		return errors.New("the request is a duplicate, so no reply would come")
	}
	return err
}

// awaitReply writes the first reply, and ends it with a line end if it has none.
func (q *requester) awaitReply(l *link) error {
	for !l.ShuttingDown {
		kind, err := l.Receive()
		if err != nil {
			return err
		}
		if kind == proto.Message {
			q.out.line(string(bytes.TrimSuffix(render(l, q.out).text, []byte("\n"))))
			return q.out.flush()
		}
	}
	return proto.ErrShuttingDown
}
