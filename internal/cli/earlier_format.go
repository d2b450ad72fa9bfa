package cli

import (
	"errors"
	"net"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/overlay"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/line"
)

// errFileChanged says that another process has written to a file that openUnchanged was reading. The command continues
// through that process.
var errFileChanged = errors.New("the file has changed")

// openUnchanged serves a file of an earlier format over a pipe, for a command that only reads. The file is migrated in an
// overlay, and is not locked. So the release that wrote the file can still open it.
func openUnchanged(path string) (conn net.Conn, release func() error, err error) {
	o, err := overlay.New(path)
	if err != nil {
		return nil, nil, err
	}
	finish := func(err error) error {
		if o.FileChanged() {
			err = errFileChanged
		}
		return errors.Join(o.Explain(err), o.Close())
	}
	if err := store.MigrateCopy(path, o.VFS); err != nil {
		return nil, nil, finish(store.Describe(path, err))
	}
	b, err := broker.OpenConfig(core.Config{Path: path, VFS: o.VFS, Lock: lock.None()})
	if err != nil {
		return nil, nil, finish(err)
	}
	near, far := net.Pipe()
	var server sync.WaitGroup
	server.Go(func() { line.ServeConn(b, far) })
	return near, func() error {
		defer server.Wait()
		return finish(b.Close())
	}, nil
}

// canConsumeUnmigrated reports whether the file is local and of an earlier format, and the command's argument names no
// queue in it. Consuming by offset then changes nothing.
func canConsumeUnmigrated(c *cli.Context) (bool, error) {
	path, unresolved := lock.Resolve(c.String("db"))
	if isEarlier := unresolved == nil && remoteURL(c) == "" && store.HasEarlierFormat(path); !isEarlier {
		return false, nil
	}
	err := throughHolder(c, access{json: true, onlyReads: true}, func(l *link) error {
		_, err := l.ask(c.Context, request("SHOW-QUEUE", c.Args().First()), true)
		return err
	})
	if errors.Is(err, message.ErrNotFound) || errors.Is(err, message.ErrWrongType) {
		return true, nil
	}
	return false, err
}
