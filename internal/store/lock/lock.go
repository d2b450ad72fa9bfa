// Package lock decides which process has a file, and lets the others find it.
//
// The holder locks FILE.lock and writes into it who it is and where its local socket is. It empties
// the lock file when it leaves, and never deletes it: another process may be waiting on it.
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

// A Command gives the file up when a Server or an App asks for it.
const (
	Command Role = "command"
	Server  Role = "server"
	App     Role = "app"
)

// Info is what a holder says about itself. It is zero while the holder is starting or leaving.
type Info struct {
	PID     int    `json:"pid"`
	Program string `json:"program"`
	Role    Role   `json:"role"`
	Socket  string `json:"socket,omitempty"`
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

// Lock is the hold on a file.
type Lock struct {
	path     string
	database fs.FileInfo
	pin      *os.File // may be nil

	mu       sync.Mutex
	file     *os.File
	info     Info
	reserved int64
	released bool
	changed  func() // may be nil
}

// Resolve returns the absolute path of a file, which need not exist, with no symbolic link in it.
// Two names of one file must lead to one lock.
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
		if path = target; !filepath.IsAbs(target) {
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

// IsHeld reports whether a process holds a resolved path now. It creates and changes nothing.
func IsHeld(path string) bool {
	file, err := os.Open(path + ".lock")
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // It was only read.
	taken, err := lockFile(file)
	return err == nil && !taken
}

// A Server or an App waits this long for a Command to yield, and for any other holder to turn out
// to be a dead one's leftover words.
const (
	yieldPatience = 10 * time.Second
	stalePatience = 50 * time.Millisecond
)

// Acquire takes the lock on a resolved path, or returns a [*HeldError]. Unless the role is Command,
// it asks a Command that holds the file to yield, and waits for that.
func Acquire(path string, role Role) (*Lock, error) {
	var asked Info
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		lock, err := try(path, role)
		held, ok := errors.AsType[*HeldError](err)
		if !ok || role == Command {
			return lock, err
		}
		patience := stalePatience
		if held.Role == Command || held.PID == 0 {
			patience = yieldPatience
		}
		if time.Since(began) > patience {
			return nil, err
		}
		if held.Role == Command && held.Info != asked && askToYield(held.Info) == nil {
			asked = held.Info
		}
	}
}

func try(path string, role Role) (*Lock, error) {
	file, err := lockOrName(path+".lock", path)
	if err != nil {
		return nil, err
	}
	lock := &Lock{path: path, file: file, info: Info{PID: os.Getpid(), Program: filepath.Base(os.Args[0]), Role: role}}
	if lock.database, err = create(path); err == nil {
		lock.pin, err = pin(path, lock.database)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	_ = lock.Unreserve() // on a full disk, what the last holder set aside is the room to start in
	return lock, nil
}

// create makes the database, empty, if it is missing, since SQLite would make it readable by all.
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

// lockOrName locks a lock file, or returns a [*HeldError] with what its holder has written there.
func lockOrName(name, path string) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if taken, err := lockFile(file); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", name, err), file.Close())
	} else if !taken {
		held := &HeldError{Path: path}
		if json.NewDecoder(io.LimitReader(file, 4096)).Decode(&held.Info) != nil {
			held.Info = Info{}
		}
		return nil, errors.Join(held, file.Close())
	}
	return file, nil
}

// announce is best effort, so that a broker starts on a full disk. Others then cannot name or reach it.
func (l *Lock) announce() {
	if text, err := json.Marshal(l.info); err == nil {
		_, _ = l.file.WriteAt(text, 0) // a reader stops at its end, so a longer text may lie beneath
		if l.pin != nil {
			_, _ = l.pin.WriteAt(text, 0)
		}
	}
}

func askToYield(command Info) error {
	conn, err := command.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "YIELD\n"); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 64))
	return err
}

// Reserve sets disk space aside, beyond the end of the lock file, where the system can.
func (l *Lock) Reserve(bytes int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved = bytes
	return reserve(l.file, bytes)
}

// Unreserve gives that space back.
func (l *Lock) Unreserve() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.announce()
	l.reserved = 0
	return l.file.Truncate(0)
}

// startBytes is the room that a broker needs to start and to delete messages.
const startBytes = 2 << 20

// Release gives the file up, and leaves the next holder room to start in if the disk fills meanwhile.
func (l *Lock) Release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = true
	if l.pin != nil {
		_ = os.Remove(l.pin.Name()) // a cleaner of /tmp may have been first
		_ = l.pin.Close()
	}
	err := l.file.Truncate(0)
	_ = reserve(l.file, startBytes) // not every system can
	return errors.Join(err, l.file.Close())
}
