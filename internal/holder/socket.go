package holder

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// longestSocketPath is what every system allows.
const longestSocketPath = 100

// Listen opens the holder's local socket, and tells other processes where it is. Whoever can reach
// it is the file's owner, since its folder is private. Closing the listener removes the socket.
func (l *Lock) Listen() (net.Listener, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.info.Socket != "" {
		return nil, errors.New("the local socket is already offered")
	}
	sum := sha256.Sum256([]byte(l.path))
	var errs []error
	for _, parent := range []string{os.Getenv("XDG_RUNTIME_DIR"), os.TempDir(), "/tmp"} {
		folder := privateFolder(parent)
		socket := filepath.Join(folder, fmt.Sprintf("%x.sock", sum[:8]))
		if !filepath.IsAbs(parent) || len(socket) > longestSocketPath {
			continue
		}
		listener, err := listenPrivately(folder, socket)
		if err == nil {
			l.info.Socket = socket
			l.announce()
			return listener, nil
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

func listenPrivately(folder, socket string) (net.Listener, error) {
	if err := makePrivate(folder); err != nil {
		return nil, err
	}
	// The lock is ours, so a socket of this name was left by a holder that was killed.
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.Listen("unix", socket)
}
