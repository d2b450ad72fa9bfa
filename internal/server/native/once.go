package native

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// Once runs one command in a vhost, on a connection of its own, and writes its reply to out as a line of JSON.
// A refusal is returned as an error instead.
func Once(ctx context.Context, b *core.Broker, peer core.Peer, vhost string, command Frame, out io.Writer) (err error) {
	commands := []Frame{{Verb: "VHOST", Words: []string{vhost}}, command}
	if vhost == core.DefaultVhost {
		commands = commands[1:]
	}
	if err := Lookup(command.Verb).Check(command.Words, command.Options); err != nil {
		return err
	}
	near, far := net.Pipe()
	var workers sync.WaitGroup
	defer workers.Wait()
	defer near.Close()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	workers.Go(func() { ServeJSON(b, peer, far) })
	replies := bufio.NewReader(near)
	for i := 0; i < len(commands) && err == nil; i++ {
		line := commands[i].appendJSON(nil)
		workers.Go(func() { _, _ = near.Write(line) }) // the reading hears of a failure
		if i < len(commands)-1 {
			err = copyReply(io.Discard, replies)
		} else {
			err = copyReply(out, replies)
		}
	}
	return err
}

func (f *Frame) appendJSON(b []byte) []byte {
	pairs := []option.Pair{{Name: "op", Text: f.Verb}}
	for i, name := range Lookup(f.Verb).Args {
		pairs = append(pairs, option.Pair{Name: name, Text: f.Words[i]})
	}
	return append(option.AppendMembers(append(b, '{'), slices.Concat(pairs, f.Options)...), '}', '\n')
}

var errUnanswered = fault.New(message.ErrOutcomeUnknown, "the broker ended the call before it answered")

// copyReply passes over pushes. It holds only a small part of a reply at a time.
func copyReply(out io.Writer, replies *bufio.Reader) error {
	const success = `{"ok":true`
	for {
		if start, _ := replies.Peek(len(success)); string(start) == success {
			return copyLine(out, replies)
		}
		line, err := replies.ReadString('\n')
		if err != nil {
			return errUnanswered
		} else if object := jsonx.Raw(line); object.Get("code") != "" {
			return fault.FromCode(object.Get("code").Text(), object.Get("message").Text())
		}
	}
}

func copyLine(out io.Writer, in *bufio.Reader) error {
	for {
		part, err := in.ReadSlice('\n')
		continues := errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !continues {
			return errUnanswered
		}
		if _, err := out.Write(part); err != nil || !continues {
			return err
		}
	}
}
