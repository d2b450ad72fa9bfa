package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/message"
)

// link is a command's connection to a broker. When a link fails with [proto.ErrLost], the command continues on a new one.
type link struct {
	*proto.Client
	holdsFile bool // this process holds the file
}

func newLink(socket net.Conn, json bool) *link { return &link{Client: proto.NewClient(socket, json)} }

// request returns a command with no options.
func request(verb string, args ...string) proto.Request {
	return proto.Request{Verb: verb, Args: args, ArgNames: native.Lookup(verb).Args}
}

// withTimeout runs call, and makes it fail if ctx ends or the timeout passes. A timeout of zero means no limit.
func (l *link) withTimeout(ctx context.Context, timeout time.Duration, call func() error) error {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	if timeout > 0 {
		_ = l.Conn.SetDeadline(time.Now().Add(timeout)) // if this fails, so does the call
		defer l.Conn.SetDeadline(time.Time{})           //nolint:errcheck // As above.
	}
	return call()
}

// greet checks that the broker answers, logs in unless login is nil, and moves to the vhost.
func (l *link) greet(ctx context.Context, login *url.Userinfo, vhost string) error {
	err := l.withTimeout(ctx, replyTimeout, func() error { return l.Greet(login) })
	if err == nil && vhost != core.DefaultVhost {
		err = l.withTimeout(ctx, replyTimeout, func() error { return l.UseVhost(vhost) })
	}
	if errors.Is(err, message.ErrClosed) || err == nil && l.ShuttingDown {
		return proto.ErrShuttingDown
	}
	return err
}

// ask sends a request, and returns its reply if the link uses JSON. A request that is not repeatable fails with
// [message.ErrOutcomeUnknown] if the link is lost, unless the broker has announced its shutdown: such a broker
// answers every command that it has run.
func (l *link) ask(ctx context.Context, r proto.Request, repeatable bool) (jsonx.Raw, error) {
	timeout := replyTimeout
	if r.Verb == "REDRIVE" || r.Verb == "IMPORT-DEFINITIONS" { // their time depends on the amount of work
		timeout = 0
	}
	err := l.withTimeout(ctx, timeout, func() error { return l.Call(r, nil) })
	if errors.Is(err, proto.ErrLost) && !repeatable && !l.ShuttingDown {
		err = fmt.Errorf("%w: the connection to the broker was lost before it answered", message.ErrOutcomeUnknown)
	}
	return l.Object, err
}
