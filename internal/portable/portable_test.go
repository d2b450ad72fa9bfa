package portable_test

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/coney/coney/internal/portable"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyRenameReplacesAFile(t *testing.T) {
	folder := t.TempDir()
	a, b, c := filepath.Join(folder, "a"), filepath.Join(folder, "b"), filepath.Join(folder, "c")
	must(t, os.WriteFile(a, []byte("new"), 0o600), os.WriteFile(b, []byte("old"), 0o600))
	if err := portable.RenameToNew(a, b); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a name that is taken gave %v", err)
	}
	must(t, portable.Rename(a, b), portable.RenameToNew(b, c), portable.SyncFolder(folder))
	text, err := os.ReadFile(c)
	must(t, err)
	if left, err := os.ReadDir(folder); string(text) != "new" || len(left) != 1 {
		t.Errorf("the file has %q, and the folder %v, %v", text, left, err)
	}
	must(t, portable.RemoveAll(folder))
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the removed folder gave %v", err)
	}
}

func TestTheErrorsOfRealPipesAndSockets(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err, r.Close())
	if _, err := w.WriteString("x"); !portable.IsHangUp(err) || portable.IsRefused(err) {
		t.Errorf("a closed pipe gave %v", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err, w.Close(), listener.Close())
	if _, err := net.Dial("tcp", listener.Addr().String()); !portable.IsRefused(err) || portable.IsHangUp(err) {
		t.Errorf("a closed port gave %v", err)
	}
}

func TestProcessorTimeGrows(t *testing.T) {
	var first time.Duration
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		user, system, err := portable.ProcessorTime()
		if err != nil {
			t.Fatal(err)
		}
		first = cmp.Or(first, user+system)
		if user+system > first {
			return
		}
	}
	t.Fatalf("the processor time stayed at %v", first)
}
