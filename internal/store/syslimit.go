package store

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/message"
)

// The system can refuse a write although the disk has room: a process may have a limit on the size of
// its files, and a user may have a quota. SQLite reports both as I/O errors, but they leave the file as
// sound as a full disk does.

// quotaPause is how long new messages are refused after a write has exceeded the quota. The broker cannot ask how much
// of a quota is left, so the only way to find room is to try again.
const quotaPause = 10 * time.Second

const quotaSpent = "the disk quota is used up; raise it, delete other files, or consume, purge or trim, and set --max-size below it"

func describeSizeLimit(limit int64) string {
	return fmt.Sprintf("the process's file size limit of %s (ulimit -f, or LimitFSIZE= in a systemd unit)", humanize.IBytes(uint64(limit)))
}

// systemLimits is what the system allows besides the disk's free space, as last measured.
type systemLimits struct {
	ownMaxBytes int64 // Config.MaxBytes
	fileBytes   int64 // zero is no limit
	overQuota   bool
}

// applySystemLimits makes a file size limit act as MaxBytes, and a quota that is used up as a full disk.
func (s *space) applySystemLimits(f *file) {
	l := &s.system
	l.fileBytes, l.overQuota = fileSizeLimit(), time.Now().Before(f.overQuotaUntil)
	s.MaxBytes = l.ownMaxBytes
	if l.fileBytes > 0 && (s.MaxBytes == 0 || l.fileBytes < s.MaxBytes) {
		s.MaxBytes = l.fileBytes
	}
	if l.overQuota {
		s.DiskFree = 0
	}
}

// check says why the system would not let the file and its WAL grow to this size together.
func (l *systemLimits) check(bytes int64) error {
	if l.overQuota {
		return fault.New(message.ErrNoSpace, quotaSpent)
	}
	if l.fileBytes > 0 && bytes > l.fileBytes {
		return fault.New(message.ErrNoSpace, "the file is at %s; raise it, or consume, purge or trim to make room", describeSizeLimit(l.fileBytes))
	}
	return nil
}

// limitError is a write that a file size limit or a quota has refused.
type limitError string

func (e limitError) Error() string { return string(e) }

// nameLimit replaces SQLite's error with a limitError if a limit has refused the write. It returns any other error
// unchanged.
func (f *file) nameLimit(err error) error {
	if err == nil || !isFailedWrite(err) {
		return err
	}
	tls := libc.NewTLS()
	defer tls.Close()
	return f.nameErrno(err, syscall.Errno(sqlite3.Xsqlite3_system_errno(tls, f.handle)))
}

func (f *file) nameErrno(err error, errno syscall.Errno) error {
	switch limit := fileSizeLimit(); {
	case portable.IsOverQuota(errno):
		f.overQuotaUntil = time.Now().Add(quotaPause)
		return limitError(quotaSpent)
	case portable.IsFileTooLarge(errno) && limit > 0:
		return limitError("the file or its WAL has reached " + describeSizeLimit(limit) + "; raise it")
	case portable.IsFileTooLarge(errno):
		return limitError("the file or its WAL is as large as its file system allows; move it to another, or set --max-size below that size")
	}
	return err
}

// isFailedWrite does not include a failed sync. After a failed sync the file's state is unknown, whatever the cause.
func isFailedWrite(err error) bool {
	e, ok := errors.AsType[sqliteError](err)
	return ok && (e.Code() == sqlite3.SQLITE_IOERR_WRITE || e.Code() == sqlite3.SQLITE_IOERR_TRUNCATE || e.Code() == sqlite3.SQLITE_IOERR_SHMSIZE)
}

// SuggestLimit adds the likely causes to the error of a failed write. It is for connections whose errno is not
// available.
func SuggestLimit(err error) error {
	if !isFailedWrite(err) {
		return err
	}
	if limit := fileSizeLimit(); limit > 0 {
		return fmt.Errorf("%w; if the file needs more than %s, raise that", err, describeSizeLimit(limit))
	}
	return fmt.Errorf("%w; the disk may be failing, or a disk quota used up", err)
}
