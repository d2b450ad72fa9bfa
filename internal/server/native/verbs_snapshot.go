package native

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// largestPart bounds the work that one SNAPSHOT-PART does on the loop.
const largestPart = 64 << 10

var downloadsByBroker sync.Map // *core.Broker → *snapshot.Downloads

// DownloadsOf returns the snapshots that a broker keeps for its clients, of every protocol.
func DownloadsOf(b *core.Broker) *snapshot.Downloads {
	fresh := &snapshot.Downloads{Path: b.File(), Go: func(work func(context.Context)) error {
		_, err := b.InBackground(work)
		return err
	}}
	stored, existed := downloadsByBroker.LoadOrStore(b, fresh)
	if !existed {
		context.AfterFunc(b.Closing(), func() { downloadsByBroker.Delete(b) })
	}
	downloads, _ := stored.(*snapshot.Downloads)
	return downloads
}

// PermitSnapshot refuses a session that may not take a snapshot with these options.
func PermitSnapshot(s *core.Session, o *snapshot.Options) error {
	if o.Credentials {
		return s.RequireFileAccess("take the credentials")
	}
	return s.RequireAdmin()
}

type partOptions struct {
	From  int64 `opt:"from" help:"start at this byte"`
	Count int64 `opt:"count,size" help:"how many bytes to send (default and at most 64KiB)"`
}

func snapshotVerbs() []*Verb {
	return []*Verb{
		{
			Name: "SNAPSHOT", Args: []string{"name"}, Options: option.Fields[snapshot.Options](), parse: parseSnapshot,
			Help: "make a snapshot to download, under a name that you choose; repeat the command until it is ready",
		},
		defineOnConnection("SNAPSHOT-PART name", "read some bytes of a snapshot", (*connection).snapshotPart),
		defineOnConnection("DELETE-SNAPSHOT name", "free a snapshot that has been downloaded", func(c *connection, _ *store.Tx, args []string, _ *noOptions) error {
			d, err := c.findSnapshot(args[0])
			if err == nil {
				DownloadsOf(c.broker).Delete(d)
			}
			return c.done(err)
		}),
	}
}

// snapshotRequest is one SNAPSHOT and, once it has waited, its result.
type snapshotRequest struct {
	name    string
	options snapshot.Options
	waited  bool
	running *core.NotYet

	download *snapshot.Download
	isReady  bool
	err      error
}

func parseSnapshot(args []string, f *proto.Frame) (action, error) {
	r := &snapshotRequest{name: args[0]}
	return r.execute, option.SetStrictly(&r.options, f.Options...)
}

// downloadName keeps the names that one user chooses apart from those of others.
func (c *connection) downloadName(name string) string { return c.Session.User() + "\x00" + name }

// execute is run several times: to wait for a commit, to wait for the snapshot, and to reply.
func (r *snapshotRequest) execute(c *connection, tx *store.Tx) (err error) {
	if !r.waited { // the snapshot must have the commands before it, so wait for their commit
		r.waited = true
		tx.ForceSync()
		return core.ErrNotYet
	}
	if r.running == nil {
		if err := PermitSnapshot(c.Session, &r.options); err != nil {
			return err
		}
		r.name, r.options.Vhost = c.downloadName(r.name), c.Session.Vhost()
		if r.running, err = c.broker.InBackground(func(ctx context.Context) { r.await(ctx, DownloadsOf(c.broker)) }); err != nil {
			return err
		}
	}
	switch {
	case r.running.Running():
		return r.running
	case r.err != nil:
		return r.err
	case !r.isReady:
		return c.ok(option.Pair{Name: "ready", Text: "false", Literal: true})
	}
	ready := []option.Pair{{Name: "ready", Text: "true", Literal: true}, {Name: "sha256", Text: r.download.Checksum}}
	result := r.download.Result
	if len(result.Mark) > proto.MaxHeadBytes/2 { // a client could not read the reply
		result.Mark = ""
	}
	return c.ok(append(ready, option.Pairs(result)...)...)
}

// await is called off the loop.
func (r *snapshotRequest) await(ctx context.Context, all *snapshot.Downloads) {
	if r.download, r.err = all.Start(r.name, r.options); r.err != nil {
		return
	}
	if r.isReady, r.err = r.download.Await(ctx); r.err != nil {
		all.Delete(r.download)
	}
	if ctx.Err() != nil {
		r.err = store.ErrClosed
	}
}

func (c *connection) findSnapshot(name string) (*snapshot.Download, error) {
	if err := c.Session.RequireAdmin(); err != nil {
		return nil, err
	}
	if d := DownloadsOf(c.broker).Find(c.downloadName(name)); d != nil {
		return d, nil
	}
	return nil, fault.New(message.ErrNotFound, "no snapshot named %.64q is kept", name)
}

func (c *connection) snapshotPart(_ *store.Tx, args []string, o *partOptions) error {
	d, err := c.findSnapshot(args[0])
	if err != nil {
		return err
	} else if o.From < 0 || o.Count > largestPart {
		return fault.Invalid("from cannot be negative, and count may be at most %d", largestPart)
	}
	part := make([]byte, cmp.Or(o.Count, largestPart))
	n, err := d.ReadAt(part, o.From)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	c.OpenReply(c.ref, true)
	c.content(&message.Message{Body: part[:n]})
	c.EndFrame()
	return nil
}
