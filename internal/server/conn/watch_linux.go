package conn

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const canWatchInput = true

// inputWatch waits for a socket's input without a goroutine of its own.
type inputWatch struct {
	id      int32
	socket  syscall.RawConn
	arrived func()
}

// watches has all the watches of the process. One epoll instance and one goroutine serve them, for as long as there are any.
var watches struct {
	sync.Mutex
	byID   map[int32]*inputWatch
	lastID int32
	epoll  *os.File
	fd     int // of epoll
}

// watchInput has arrived called once, on another goroutine, when the socket has input or has been closed by the peer.
// It returns nil if the system refuses.
func watchInput(socket syscall.RawConn, arrived func()) *inputWatch {
	watches.Lock()
	if watches.epoll == nil && !startEpoll() {
		watches.Unlock()
		return nil
	}
	w := &inputWatch{id: watches.lastID + 1, socket: socket, arrived: arrived}
	for watches.byID[w.id] != nil {
		w.id++
	}
	watches.byID[w.id], watches.lastID = w, w.id
	added := w.control(unix.EPOLL_CTL_ADD)
	watches.Unlock()
	if !added {
		go w.stop() // stop may wait for the epoll's goroutine, which may be waiting for the caller's lock
		return nil
	}
	return w
}

// control adds the socket to the epoll instance or removes it, and reports whether that worked. The caller holds the lock.
func (w *inputWatch) control(operation int) (ok bool) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: w.id}
	err := w.socket.Control(func(fd uintptr) { ok = unix.EpollCtl(watches.fd, operation, int(fd), &event) == nil })
	return ok && err == nil
}

// stop must be called once for each watch.
func (w *inputWatch) stop() {
	var unused *os.File
	watches.Lock()
	w.control(unix.EPOLL_CTL_DEL) // that fails if the socket is closed, which has removed it
	delete(watches.byID, w.id)
	if len(watches.byID) == 0 {
		unused, watches.epoll, watches.byID = watches.epoll, nil, nil
	}
	watches.Unlock()
	if unused != nil {
		_ = unused.Close() // this ends its goroutine
	}
}

func startEpoll() (ok bool) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	err = unix.SetNonblock(fd, true) // so that Go's own poller waits for it, and no thread does
	file := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := file.SyscallConn()
	isPolled := file.SetReadDeadline(time.Time{}) == nil
	if err != nil || rawErr != nil || !isPolled {
		_ = file.Close()
		return false
	}
	watches.epoll, watches.fd, watches.byID = file, fd, map[int32]*inputWatch{}
	go func() { _ = raw.Read(reportEvents) }() // it returns when the file is closed
	return true
}

// reportEvents tells the watches that have input, and then returns false to wait for more.
func reportEvents(epoll uintptr) (done bool) {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(int(epoll), events[:], 0)
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return false
		}
		for _, event := range events[:max(n, 0)] {
			watches.Lock()
			w := watches.byID[event.Fd]
			watches.Unlock()
			if w != nil {
				w.arrived()
			}
		}
	}
}
