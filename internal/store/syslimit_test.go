package store

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/message"
)

// Few kernels let a test set a quota, so the system's answer is given to the file directly.
func TestAQuotaThatIsUsedUpActsAsAFullDiskForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openTest(t, Config{})
		defer s.Close() //nolint:errcheck // Other tests check that.
		room := func() (err error) {
			failed := s.do(func(tx *Tx) { err = tx.Room(1, 100) })
			return errors.Join(failed, err)
		}
		dropped := s.do(func(tx *Tx) { tx.Fail(tx.file.nameErrno(io.ErrShortWrite, syscall.EDQUOT)) })
		if !errors.Is(dropped, message.ErrOutcomeUnknown) || !strings.Contains(dropped.Error(), "disk quota") {
			t.Errorf("the batch was dropped with %v", dropped)
		}
		if err := room(); !errors.Is(err, message.ErrNoSpace) || !strings.Contains(err.Error(), "disk quota") {
			t.Errorf("a new message got %v", err)
		}
		time.Sleep(quotaPause)
		if err := room(); err != nil {
			t.Errorf("after the pause, a new message got %v", err)
		}
	})
}
