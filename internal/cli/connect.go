package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/ship/viewer"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/line"
)

const (
	// replyTimeout is how long a broker has to reply. socketTimeout is how long an app that holds the file has to offer
	// its local socket.
	replyTimeout  = 10 * time.Second
	socketTimeout = 3 * time.Second
	// staleInfoTimeout is how long a new holder has to replace what a dead one left in the lock file.
	staleInfoTimeout = 250 * time.Millisecond
	// yieldPause is how long a command waits after giving up the file, so that the server or app that asked for it can
	// take it.
	yieldPause = 250 * time.Millisecond
	// maxLostWrites is how many times in a row a command retries a write whose outcome is unknown.
	maxLostWrites = 3
)

// access is how a command reaches the file.
type access struct {
	json   bool // the link uses JSON framing
	create bool // create the file if it is missing
	// onlyReads says that the command changes nothing. It then does not migrate a file of an earlier format.
	onlyReads bool
	// source is a file that the command is reading, or nil. It may be the same file as the one that is written.
	source *reader.File
	// reconnect is how long to wait for a remote broker after losing the link. Zero means replyTimeout.
	reconnect time.Duration
}

// throughHolder runs work on a link to the process that holds the file. If no other process holds it, this process
// opens it. If the holder exits or gives up the file, work runs again on a link to the next holder. With --url, the
// link goes to that broker instead.
func throughHolder(c *cli.Context, how access, work func(*link) error) error {
	if far, err := remoteBroker(c); err != nil {
		return err
	} else if far != nil {
		return throughNetwork(c, far, how, work)
	}
	path := c.String("db")
	info, err := os.Stat(path)
	isEmpty := err == nil && info.Size() == 0
	if isEmpty && !how.create && !lock.EverHeld(path) {
		return fmt.Errorf("%s is not a coney file: it is empty", path)
	} else if errors.Is(err, fs.ErrNotExist) && !how.create {
		return fmt.Errorf("%s does not exist; 'coney queue create NAME' or 'coney stream create NAME' makes it, and --db names another", path)
	}
	if err != nil && hasZstdName(path) {
		return errNotCompressed(path)
	} else if err != nil && how.create {
		hint(c, "creating "+path+"; --db names another file")
	}
	if hasZstdName(path) && reader.IsCompressed(c.Context, path) {
		return throughViewer(c, path, how, work)
	}
	var last lock.Info
	reached := false // once the file has been reached, it must not be created again if it disappears
	for since := time.Now(); c.Err() == nil; {
		if _, err := os.Stat(path); reached && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s was deleted or moved while this command used it", path)
		}
		// Close the source's connections first. All of a process's connections share one mapping of the -shm file, and
		// the mapping is read-only if a read-only connection opened it.
		if how.source != nil {
			if err := how.source.Release(); err != nil {
				return err
			}
		}
		conn, release, other, err := openOrDial(c, path, how)
		if errors.Is(err, errFileChanged) {
			continue
		} else if other == nil && err != nil {
			return err
		}
		if other != nil && other.Info != last {
			last, since = other.Info, time.Now()
		}
		pause := 5 * time.Millisecond
		if err == nil {
			l := newLink(conn, how.json)
			l.holdsFile, reached = other == nil, true
			err = l.greet(c.Context, nil, c.String("vhost"))
			if err == nil {
				err = work(l)
				since = time.Now()
			}
			_ = l.Close()
			closeErr := release()
			if errors.Is(closeErr, errFileChanged) && err == nil {
				return nil
			}
			mayResume := errors.Is(closeErr, errFileChanged) || closeErr == nil && errors.Is(err, proto.ErrLost)
			if !mayResume {
				return errors.Join(err, closeErr)
			}
			if l.Yielding {
				pause = yieldPause
			}
		}
		if other != nil && time.Since(since) > holderTimeout(other.Info) && c.Err() == nil {
			return unreachable(other, err)
		}
		time.Sleep(pause)
	}
	return errInterrupted
}

// throughViewer runs work on a link to a broker that only shows a file, and refuses every change.
func throughViewer(c *cli.Context, path string, how access, work func(*link) error) error {
	v, err := viewer.Open(c.Context, path)
	if err != nil {
		return asInterrupted(err)
	}
	near, far := net.Pipe()
	var server sync.WaitGroup
	server.Go(func() { line.ServeConn(v.Broker, far) })
	defer server.Wait()
	l := newLink(near, how.json)
	if err = l.greet(c.Context, nil, c.String("vhost")); err == nil {
		err = work(l)
	}
	_ = l.Close()
	if errors.Is(err, message.ErrDenied) {
		err = fmt.Errorf("%s is compressed, so it can only be looked at; 'coney snapshot OUT.db --db %[1]s' expands it", path)
	}
	return errors.Join(err, v.Close())
}

// holderTimeout returns how long a command keeps trying to reach a holder that does not answer.
func holderTimeout(other lock.Info) time.Duration {
	switch {
	case other.NoSockets && other.Role != lock.Command: // a command may end soon, and is worth waiting for
		return staleInfoTimeout
	case other.Socket == "" && other.Role == lock.App:
		return socketTimeout
	}
	return replyTimeout
}

// unreachable is the error of a command that has given up on the file's holder.
func unreachable(other *lock.HeldError, cause error) error {
	if !errors.Is(cause, lock.ErrNoSockets) {
		return fmt.Errorf("%w, which does not answer: %w", other, cause)
	}
	return fmt.Errorf("%w, and a command cannot reach it, since %w; stop it first, or use a server's --line port with --url", other, cause)
}

// openOrDial opens the file and serves it over a pipe. If another process holds the file, it dials that process
// instead, and other describes it. release closes the broker if one was opened.
func openOrDial(c *cli.Context, path string, how access) (conn net.Conn, release func() error, other *lock.HeldError, err error) {
	if resolved, err := lock.Resolve(path); err == nil && how.onlyReads {
		if other := lock.Holder(resolved); other != nil {
			conn, err = other.Dial()
			return conn, func() error { return nil }, other, err
		} else if store.HasEarlierFormat(resolved) {
			conn, release, err = openUnchanged(resolved)
			return conn, release, nil, err
		}
	}
	log := slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{Level: slog.LevelError}))
	b, err := broker.OpenConfig(core.Config{Path: path, Role: lock.Command, Log: log})
	if other, ok := errors.AsType[*lock.HeldError](err); ok {
		conn, err = other.Dial()
		return conn, func() error { return nil }, other, err
	} else if err != nil {
		return nil, nil, nil, err
	}
	if err := line.OfferSocket(b); err != nil && !errors.Is(err, lock.ErrNoSockets) {
		log.Error("other commands cannot reach this one", "cause", err)
	}
	near, far := net.Pipe()
	var workers sync.WaitGroup
	workers.Go(func() { line.ServeConn(b, far) })
	workers.Go(func() {
		select {
		case <-core.Of(b).Yielded():
			_ = b.Close() // release reports the error
		case <-core.Of(b).Closing().Done():
		}
	})
	return near, func() error {
		defer workers.Wait()
		return b.Close()
	}, nil, nil
}

func warnIfTransient(c *cli.Context, l *link) {
	if l.holdsFile && c.Bool("transient") {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "coney: no server has the file, so what is transient is lost when this command ends")
	}
}
