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
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/transport/line"
)

const (
	// answerPatience is how long one holder gets to answer, and socketPatience how long a server or
	// an app gets to offer its socket.
	answerPatience = 10 * time.Second
	socketPatience = 3 * time.Second
	// yieldPause leaves the file to the server or app that has just asked for it.
	yieldPause = 250 * time.Millisecond
	// mostLostWrites is how often in a row a command goes on after a write whose outcome is unknown.
	mostLostWrites = 3
)

// access is how a command reaches the file.
type access struct {
	json   bool // the link's framing
	create bool // a missing file is created
	// source is a file that the command reads meanwhile, and may be the same one.
	source *reader.File
}

// throughHolder runs work on a link to the file's holder, which is this process if there is no other.
// Whenever the holder goes, it runs work again on a link to the next.
func throughHolder(c *cli.Context, how access, work func(*link) error) error {
	if far, err := remoteBroker(c); err != nil {
		return err
	} else if far != nil {
		return throughNetwork(c, far, how, work)
	}
	path := c.String("db")
	info, err := os.Stat(path)
	if err == nil && info.Size() == 0 && !how.create && !lock.EverHeld(path) {
		return fmt.Errorf("%s is not a coney file: it is empty", path)
	} else if errors.Is(err, fs.ErrNotExist) && !how.create {
		return fmt.Errorf("%s does not exist; 'coney queue create NAME' or 'coney stream create NAME' makes it, and --db names another", path)
	}
	if err != nil && how.create {
		hint(c, "creating "+path+"; --db names another file")
	}
	var last lock.Info
	reached := false // once it has, a missing file must not be made anew
	for since := time.Now(); c.Err() == nil; {
		if _, err := os.Stat(path); reached && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s was deleted or moved while this command used it", path)
		}
		// A process's connections share one -shm, which is read-only for all if a reader's came first.
		if how.source != nil {
			if err := how.source.Rest(); err != nil {
				return err
			}
		}
		conn, release, other, err := reach(c, path)
		if other == nil && err != nil {
			return err
		}
		if other != nil && other.Info != last {
			last, since = other.Info, time.Now()
		}
		pause := 5 * time.Millisecond
		if err == nil {
			l := newLink(conn, how.json)
			l.own, reached = other == nil, true
			if err = l.greet(c.Context, nil, c.String("vhost")); err == nil {
				err = work(l)
				since = time.Now()
			}
			_ = l.Close()
			if closeErr := release(); closeErr != nil || !errors.Is(err, proto.ErrLost) {
				return errors.Join(err, closeErr)
			}
			if l.Yielding {
				pause = yieldPause
			}
		}
		if other != nil && time.Since(since) > patience(other.Info) && c.Err() == nil {
			return fmt.Errorf("%w, which does not answer: %w", other, err)
		}
		time.Sleep(pause)
	}
	return errInterrupted
}

func patience(other lock.Info) time.Duration {
	if other.Socket == "" && other.Role == lock.App {
		return socketPatience
	}
	return answerPatience
}

// reach opens the file, or dials the other process that holds it.
func reach(c *cli.Context, path string) (conn net.Conn, release func() error, other *lock.HeldError, err error) {
	log := slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{Level: slog.LevelError}))
	b, err := broker.OpenConfig(core.Config{Path: path, Role: lock.Command, Log: log})
	if other, ok := errors.AsType[*lock.HeldError](err); ok {
		conn, err = other.Dial()
		return conn, func() error { return nil }, other, err
	} else if err != nil {
		return nil, nil, nil, err
	}
	if err := line.OfferSocket(b); err != nil {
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
	if l.own && c.Bool("transient") {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "coney: no server has the file, so what is transient goes when this command ends")
	}
}
