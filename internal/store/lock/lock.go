// Package lock lets one process at a time hold a database file, and lets other processes find the holder.
//
// The holder locks FILE.lock, and writes its process id, its role and the path of its local socket into that file. On
// release it empties the lock file. It never deletes the lock file, because another process may be waiting on it.
package lock

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/coney/coney/message"
)

// Role says what kind of process holds a file.
type Role string

// The roles. A Command gives the file up when a Server or an App asks for it.
const (
	Command Role = "command"
	Server  Role = "server"
	App     Role = "app"
)

// Info is what a holder writes into the lock file. It is zero while the holder is starting or stopping.
type Info struct {
	PID     int    `json:"pid"`
	Program string `json:"program"`
	Role    Role   `json:"role"`
	Socket  string `json:"socket,omitempty"`
	// NoSockets says that the holder's system has no Unix sockets, so that Socket will stay empty.
	NoSockets bool `json:"no_sockets,omitempty"`
}

// HeldError says that another holder has the file. It wraps [message.ErrLocked].
type HeldError struct {
	Path string
	Info
}

func (e *HeldError) Unwrap() error { return message.ErrLocked }

func (e *HeldError) Error() string {
	if e.PID == 0 {
		return e.Path + " is held by another process"
	}
	return fmt.Sprintf("%s is held by the %s %q (process %d)", e.Path, e.Role, e.Program, e.PID)
}

// Lock is this process's lock on a database file.
type Lock struct {
	path      string
	database  fs.FileInfo
	inodeLock *os.File // see lockInode; may be nil

	mu       sync.Mutex
	file     *os.File
	info     Info
	reserved int64
	released bool
	changed  func() // see OnChange; may be nil
}

// None returns a Lock that holds no file, for a broker whose writes never reach one. It reserves no space, cannot
// listen, and needs no Release.
func None() *Lock { return &Lock{released: true} }

// Resolve returns a file's absolute path with all symbolic links resolved, so that two names of one file lead to the
// same lock. The file need not exist.
func Resolve(path string) (string, error) {
	const longestChain = 40
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	for range longestChain {
		folder, err := filepath.EvalSymlinks(filepath.Dir(path))
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("%s: its folder does not exist: %w", path, fs.ErrNotExist)
		} else if err != nil {
			return "", err
		}
		path = filepath.Join(folder, filepath.Base(path))
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // It is not a link, or is not there yet.
		}
		path = target
		if !filepath.IsAbs(target) {
			path = filepath.Join(folder, target)
		}
	}
	return "", fmt.Errorf("%s: too many symbolic links", path)
}

// EverHeld reports whether a resolved path has a lock file.
func EverHeld(path string) bool {
	_, err := os.Stat(path + ".lock")
	return err == nil
}

// Holder returns the process that holds a resolved path now, or nil. It creates and changes nothing.
func Holder(path string) *HeldError {
	file, err := os.Open(path + ".lock")
	if err != nil {
		return nil
	}
	defer file.Close() //nolint:errcheck // It was only read.
	if taken, err := lockFile(file); err != nil || taken {
		return nil
	}
	return readHolder(file, path)
}

// readHolder describes the holder of path by what it wrote into the lock file.
func readHolder(file *os.File, path string) *HeldError {
	held := &HeldError{Path: path}
	if json.NewDecoder(io.LimitReader(file, 4096)).Decode(&held.Info) != nil {
		held.Info = Info{}
	}
	return held
}

// A Server or an App waits up to yieldTimeout for a Command to give the file up. If the lock file names any other
// holder, it waits up to staleTimeout: the text may be left from a dead process, and the real holder may be a Command
// that has yet to overwrite it. staleTimeout depends on the system.
const yieldTimeout = 10 * time.Second

// Acquire takes the lock on a resolved path, or returns a [*HeldError]. If a Command holds the file and role is not
// Command, Acquire asks the holder to yield, and waits until it has.
func Acquire(path string, role Role) (*Lock, error) {
	var asked Info
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		lock, err := tryAcquire(path, role)
		held, ok := errors.AsType[*HeldError](err)
		if !ok || role == Command {
			return lock, err
		}
		timeout := staleTimeout
		if held.Role == Command || held.PID == 0 {
			timeout = yieldTimeout
		}
		if time.Since(began) > timeout {
			return nil, err
		}
		if held.Role == Command && held.Info != asked && askToYield(held.Info) == nil {
			asked = held.Info
		}
	}
}

func tryAcquire(path string, role Role) (*Lock, error) {
	file, err := lockOrReadHolder(path+".lock", path)
	if err != nil {
		return nil, err
	}
	lock := &Lock{path: path, file: file, info: Info{PID: os.Getpid(), Program: filepath.Base(os.Args[0]), Role: role}}
	lock.database, err = create(path)
	if err == nil {
		lock.inodeLock, err = lockInode(path, lock.database)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	_ = lock.Unreserve() // on a full disk, the space that the last holder reserved lets this one start
	return lock, nil
}

// create makes an empty database file if there is none. If SQLite created the file, every user could read it.
func create(path string) (fs.FileInfo, error) {
	if created, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		if err := created.Close(); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.Stat(path)
}

// lockOrReadHolder opens and locks the lock file called name. If another holder has it, the error is a [*HeldError] for
// path, with the Info that the holder wrote.
func lockOrReadHolder(name, path string) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if taken, err := lockFile(file); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", name, err), file.Close())
	} else if !taken {
		return nil, errors.Join(readHolder(file, path), file.Close())
	}
	return file, nil
}

// writeInfo writes l.info into the lock files. It ignores errors, so that a broker can start on a full disk. Other
// processes then cannot identify or reach the holder.
func (l *Lock) writeInfo() {
	if text, err := json.Marshal(l.info); err == nil {
		_, _ = l.file.WriteAt(text, 0) // no need to truncate: a reader stops at the end of the JSON object
		if l.inodeLock != nil {
			_, _ = l.inodeLock.WriteAt(text, 0)
		}
	}
}

// yieldCommand is a line of the native protocol. It is written by hand, since package broker may not depend on
// internal/proto.
const yieldCommand = "YIELD\n"

func askToYield(command Info) error {
	conn, err := command.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, yieldCommand); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 64))
	return err
}

// Reserve allocates disk space beyond the end of the lock file, on systems that can.
func (l *Lock) Reserve(bytes int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return nil
	}
	l.reserved = bytes
	return reserve(l.file, bytes)
}

// Unreserve frees the space that Reserve allocated.
func (l *Lock) Unreserve() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released {
		return nil
	}
	defer l.writeInfo()
	l.reserved = 0
	return l.file.Truncate(0)
}

// startBytes is the disk space that a broker needs to start and to delete messages.
const startBytes = 2 << 20

// Release gives the file up. It leaves startBytes reserved, so that the next holder can start even if the disk has
// filled.
func (l *Lock) Release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = true
	if l.inodeLock != nil {
		_ = os.Remove(l.inodeLock.Name()) // a cleaner of /tmp may have removed it already
		_ = l.inodeLock.Close()
	}
	err := l.file.Truncate(0)
	_ = reserve(l.file, startBytes) // not every system supports this
	return errors.Join(err, l.file.Close())
}
