package native

import (
	"context"
	"io"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
)

// Call is one command that is run without a connection.
type Call struct {
	Peer    core.Peer
	Vhost   string
	Args    []string
	Options []option.Pair
}

// Call runs the verb as the peer, and writes its reply to out as a line of JSON. A long reply is written in
// parts, each after its batch has committed. An error is returned instead of being written.
// Only the verbs that keep no state in a connection can be called.
func (v *Verb) Call(ctx context.Context, b *core.Broker, call Call, out io.Writer) error {
	if v.parseStateless == nil {
		return fault.Invalid("%s needs a connection", v.Name)
	}
	f := &proto.Frame{Words: call.Args, Options: call.Options}
	if err := v.checkShape(f); err != nil {
		return err
	}
	run, err := v.parseStateless(f.Words, f)
	if err != nil {
		return err
	}
	if err := checkReadOnly(b, v.Name); err != nil {
		return err
	}
	var reply conn.Outbox
	r := &responder{parts: callParts{&reply}}
	r.JSON = true
	r.stageIn(&reply)
	for more := true; more; {
		err := b.Call(ctx, call.Peer, core.DefaultVhost, func(tx *store.Tx, s *core.Session) error {
			if err := enterVhost(s, call.Vhost); err != nil {
				return err
			}
			r.session = s
			err := run.runAfterLogin(r, tx)
			notYet := core.AsNotYet(err)
			more = notYet != nil && notYet.Until == core.NextBatch
			if more {
				return nil // commit this batch and write the staged part; the loop below continues the reply
			}
			return err
		})
		if err != nil {
			return err
		}
		if _, err := out.Write(reply.Staged); err != nil {
			return err
		}
		reply.Staged = reply.Staged[:0]
	}
	return nil
}

// enterVhost makes the same checks as the VHOST verb. The default vhost is not checked, since every client starts
// there.
func enterVhost(s *core.Session, name string) error {
	if name == core.DefaultVhost {
		return nil
	}
	if err := s.RequireLogin(); err != nil {
		return err
	}
	return s.UseVhost(name)
}

// callParts is the partWriter of a Call. A Call has no pushes to hold back.
type callParts struct{ reply *conn.Outbox }

func (p callParts) partEncoder(*store.Tx) proto.Encoder {
	return proto.Encoder{Out: &p.reply.Staged, JSON: true}
}

func (callParts) continueReply() error        { return core.ErrNotYet }
func (callParts) finishReply(*store.Tx) error { return nil }
