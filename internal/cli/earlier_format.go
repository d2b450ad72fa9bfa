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
	standIn, err := lockStandIn(o)
	if err != nil {
		return nil, nil, errors.Join(err, o.Close())
	}
	finish := func(err error) error {
		if o.FileChanged() {
			err = errFileChanged
		}
		return errors.Join(err, standIn.Release(), o.Close())
	}
	if err := store.MigrateCopy(path, o.VFS); err != nil {
		return nil, nil, finish(store.Describe(path, err))
	}
	b, err := broker.OpenConfig(core.Config{Path: path, VFS: o.VFS, Lock: standIn})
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

func lockStandIn(o *overlay.Overlay) (*lock.Lock, error) {
	path, err := o.StandIn()
	if err != nil {
		return nil, err
	}
	return lock.Acquire(path, lock.Command)
}

// isStreamOfEarlierFormat reports whether the command's argument names a stream, in a local file that writing would
// migrate.
func isStreamOfEarlierFormat(c *cli.Context) bool {
	path, err := lock.Resolve(c.String("db"))
	if err != nil || remoteURL(c) != "" || !store.HasEarlierFormat(path) {
		return false
	}
	return throughHolder(c, access{json: true, onlyReads: true}, func(l *link) error {
		_, err := l.ask(c.Context, request("SHOW-STREAM", c.Args().First()), true)
		return err
	}) == nil
}
