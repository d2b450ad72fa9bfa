package native

import (
	"bufio"
	"context"
	"net"
	"slices"
	"sync"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// Once runs one command in a vhost, on a connection of its own, and returns its reply as a line of JSON.
func Once(ctx context.Context, b *core.Broker, peer core.Peer, vhost string, command Frame) (reply []byte, err error) {
	commands := []Frame{{Verb: "VHOST", Words: []string{vhost}}, command}
	if vhost == core.DefaultVhost {
		commands = commands[1:]
	}
	if err := Lookup(command.Verb).Check(command.Words, command.Options); err != nil {
		return nil, err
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
		reply, err = readReply(replies)
	}
	return reply, err
}

func (f *Frame) appendJSON(b []byte) []byte {
	pairs := []option.Pair{{Name: "op", Text: f.Verb}}
	for i, name := range Lookup(f.Verb).Args {
		pairs = append(pairs, option.Pair{Name: name, Text: f.Words[i]})
	}
	return append(option.AppendMembers(append(b, '{'), slices.Concat(pairs, f.Options)...), '}', '\n')
}

func readReply(replies *bufio.Reader) ([]byte, error) {
	for {
		line, err := replies.ReadString('\n')
		if err != nil {
			return nil, fault.New(message.ErrOutcomeUnknown, "the broker ended the call before it answered")
		}
		switch object := jsonx.Raw(line); {
		case object.Get("ok") == "true":
			return []byte(line), nil
		case object.Get("code") != "":
			return nil, fault.FromCode(object.Get("code").Text(), object.Get("message").Text())
		}
	}
}
