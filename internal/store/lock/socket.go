package lock

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/portable"
)

// longestSocketPath is a length of socket path that every system allows.
const longestSocketPath = 100

// ErrNoSockets is the error of Listen and Dial on a system without Unix sockets, such as Windows before version 10.
var ErrNoSockets = fault.New(errors.ErrUnsupported, "this system has no Unix sockets")

// Listen opens the holder's local socket, and writes its path into the lock file. The socket's folder is private to
// this user, so any client that can reach the socket is an administrator. Closing the listener removes the socket.
//
// While the listener is open, the holder also watches its files for changes, on systems that report them.
func (l *Lock) Listen() (net.Listener, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.info.Socket != "" {
		return nil, errors.New("the local socket is already offered")
	}
	first, err := l.openSocket(os.Getenv("XDG_RUNTIME_DIR"), os.TempDir(), "/tmp")
	if err != nil {
		return nil, err
	}
	s := &localListener{lock: l, current: first, closed: make(chan struct{})}
	s.watching.Go(s.watch)
	return s, nil
}

// socket is a listening Unix socket and its file.
type socket struct {
	*net.UnixListener
	path string
	file fs.FileInfo
}

// openSocket listens in a private folder under the first usable parent, and writes the path into the lock file. The
// caller holds mu.
func (l *Lock) openSocket(parents ...string) (*socket, error) {
	sum := sha256.Sum256([]byte(l.path))
	var errs []error
	for _, parent := range parents {
		path := filepath.Join(privateFolder(parent), fmt.Sprintf("%x.sock", sum[:8]))
		if !filepath.IsAbs(parent) {
			continue
		}
		if len(path) > longestSocketPath {
			errs = append(errs, fmt.Errorf("%s is too long for a socket", path))
			continue
		}
		opened, err := listenPrivately(path)
		if err == nil {
			l.info.Socket = path
			l.writeInfo()
			return opened, nil
		}
		if portable.IsMissingSocketType(err) {
			l.info.NoSockets = true
			l.writeInfo()
			return nil, ErrNoSockets
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("no private folder for the local socket: %w", errors.Join(errs...))
}

func privateFolder(parent string) string {
	return filepath.Join(parent, fmt.Sprintf("coney-%d", os.Getuid()))
}

func makePrivate(folder string) error {
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(folder)
	if err == nil && (!info.IsDir() || !isPrivate(info)) {
		err = fmt.Errorf("%s is not a folder that only this user can enter", folder)
	}
	return err
}

func listenPrivately(path string) (*socket, error) {
	if err := makePrivate(filepath.Dir(path)); err != nil {
		return nil, err
	}
	// This process holds the lock, so an existing socket of this name was left by a holder that was killed.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	file, _ := os.Lstat(path) // close accepts a nil file
	return &socket{listener, path, file}, nil
}

// close closes the socket. It does not remove the path if that now belongs to another holder, which can happen after
// the database was deleted.
func (s *socket) close() error {
	if now, err := os.Lstat(s.path); err != nil || s.file != nil && identityOf(now) != identityOf(s.file) {
		s.SetUnlinkOnClose(false)
	}
	return s.Close()
}

// localListener accepts connections on the holder's socket, and replaces the socket if it is deleted.
type localListener struct {
	lock     *Lock
	current  *socket // guarded by lock.mu
	closing  sync.Once
	closed   chan struct{}
	watching sync.WaitGroup
}

func (s *localListener) socket() *socket {
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	return s.current
}

func (s *localListener) Accept() (net.Conn, error) {
	for {
		used := s.socket()
		if conn, err := used.Accept(); err == nil || used == s.socket() {
			return conn, err
		}
	}
}

func (s *localListener) Addr() net.Addr { return s.socket().Addr() }

func (s *localListener) Close() (err error) {
	s.closing.Do(func() {
		close(s.closed)
		s.watching.Wait()
		err = s.socket().close()
	})
	return err
}

// restoreSocket opens a new socket if the current one has been deleted. It does not use $XDG_RUNTIME_DIR, because a
// logout first empties that folder and then removes it.
func (s *localListener) restoreSocket() {
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	if _, err := os.Lstat(s.current.path); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	if next, err := s.lock.openSocket(os.TempDir(), "/tmp"); err == nil {
		s.current.SetUnlinkOnClose(false)
		_ = s.current.Close() // no client could reach it any more
		s.current = next
	}
}

// Dial connects to the holder's socket.
func (i Info) Dial() (net.Conn, error) {
	if i.NoSockets {
		return nil, ErrNoSockets
	}
	if i.Socket == "" {
		return nil, errors.New("it offers no local socket")
	}
	conn, err := net.DialTimeout("unix", i.Socket, time.Second)
	if err != nil && runtime.GOOS == "linux" {
		// A service may have a private /tmp. On Linux, other processes of the same user can reach it through /proc.
		if conn, err := net.DialTimeout("unix", fmt.Sprintf("/proc/%d/root%s", i.PID, i.Socket), time.Second); err == nil {
			return conn, nil
		}
	}
	return conn, err
}
