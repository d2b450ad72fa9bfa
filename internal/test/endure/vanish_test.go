//go:build unix

package endure

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// withMessages opens a broker whose queue q has one message in the database and two more only in the WAL.
func withMessages(t *testing.T, path string, options core.Config) *server {
	t.Helper()
	s := open(t, path, options)
	must(t, s.DeclareQueue(t.Context(), "q", queue.Options{}))
	must(t, errors.Join(s.publishOne(), s.Close()))
	s = open(t, path, options)
	must(t, errors.Join(s.publishOne(), s.publishOne()))
	return s
}

func (s *server) publishOne() error {
	_, err := s.Publish(s.t.Context(), "q", message.Message{Body: []byte("x")})
	return err
}

func expectSound(t *testing.T, path string, least int64) {
	t.Helper()
	report, err := repair.Check(t.Context(), path)
	if err != nil || len(report.Findings) > 0 || report.Messages < least {
		t.Errorf("%s should be sound, with %d messages: %+v, %v", path, least, report, err)
	}
}

// otherFile returns the bytes of another broker's file.
func otherFile(t *testing.T) []byte {
	t.Helper()
	path := brokertest.Path(t)
	must(t, withMessages(t, path, core.Config{}).Close())
	return read(t, path)
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func replace(path string, content []byte) error {
	return errors.Join(os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path))
}

var rescueCopy = regexp.MustCompile(`saved as (\S+):`)

func TestABrokerWhoseFileVanishesSavesItAndStops(t *testing.T) {
	other := otherFile(t)
	t.Setenv("TMPDIR", t.TempDir())
	const inACopy = ""
	for name, c := range map[string]struct {
		accident func(path string) error
		saved    string // the file that must hold the messages, from the folder of the path
		// foreign is a file that the accident has put in place, and that the broker must not change.
		foreign string
	}{
		"deleted": {os.Remove, inACopy, ""},
		"all deleted": {func(p string) error {
			return errors.Join(os.Remove(p), os.Remove(p+"-wal"), os.Remove(p+"-shm"), os.Remove(p+".lock"))
		}, inACopy, ""},
		"folder deleted": {func(p string) error { return os.RemoveAll(filepath.Dir(p)) }, inACopy, ""},
		"folder moved":   {func(p string) error { return os.Rename(filepath.Dir(p), filepath.Dir(p)+"2") }, "../data2/coney.db", ""},
		"moved":          {func(p string) error { return os.Rename(p, p+"2") }, "coney.db2", ""},
		"replaced":       {func(p string) error { return replace(p, other) }, inACopy, "coney.db"},
		"WAL deleted":    {func(p string) error { return os.Remove(p + "-wal") }, "coney.db", ""},
		"WAL moved":      {func(p string) error { return os.Rename(p+"-wal", p+"-old") }, "coney.db", ""},
		"WAL replaced":   {func(p string) error { return replace(p+"-wal", other) }, inACopy, "coney.db-wal"},
		"shm deleted":    {func(p string) error { return os.Remove(p + "-shm") }, "coney.db", ""},
	} {
		for _, noticedBy := range []string{"Publish", "Close"} {
			t.Run(name+", noticed by "+noticedBy, func(t *testing.T) {
				folder := filepath.Join(t.TempDir(), "data")
				must(t, os.Mkdir(folder, 0o700))
				path := filepath.Join(folder, "coney.db")
				s := withMessages(t, path, core.Config{})
				must(t, c.accident(path))
				if noticedBy == "Publish" {
					if err := s.publishOne(); !errors.Is(err, message.ErrOutcomeUnknown) {
						t.Fatalf("the next publish got %v", err)
					}
					<-s.Failed()
					if err := s.publishOne(); !errors.Is(err, message.ErrClosed) || !strings.Contains(s.log.String(), "all that was confirmed") {
						t.Errorf("a later publish got %v, and the log has %s", err, s.log)
					}
				}
				cause := fmt.Sprint(s.Close())
				saved, named := filepath.Join(folder, c.saved), rescueCopy.FindStringSubmatch(cause)
				if !strings.Contains(cause, "deleted, moved or replaced") || (named != nil) != (c.saved == inACopy) {
					t.Fatalf("Close returned %s", cause)
				} else if named != nil {
					saved = named[1]
				}
				expectSound(t, saved, 3)
				if c.foreign != "" && !bytes.Equal(read(t, filepath.Join(folder, c.foreign)), other) {
					t.Errorf("%s was changed", c.foreign)
				}
				if _, err := os.Stat(path + "-wal"); err == nil && c.foreign != "coney.db-wal" {
					t.Error("a -wal was left, which would spoil another file at the path")
				}
			})
		}
	}
}

func TestAFileThatIsCopiedOverTheOpenOneIsLeftAlone(t *testing.T) {
	snapshot := func(t *testing.T, path string) []byte {
		t.Helper()
		source, err := reader.Open(t.Context(), path)
		must(t, err)
		target := brokertest.Path(t)
		_, err = snapshot.Write(t.Context(), source, snapshot.Target{Path: target}, snapshot.Options{})
		must(t, errors.Join(err, source.Close()))
		return read(t, target)
	}
	for _, kind := range []string{"its own snapshot", "another file"} {
		t.Run(kind, func(t *testing.T) {
			path := brokertest.Path(t)
			s := withMessages(t, path, core.Config{})
			content := otherFile(t)
			if kind == "its own snapshot" {
				content = snapshot(t, path)
			}
			must(t, os.WriteFile(path, content, 0o600))
			if err := s.publishOne(); err == nil {
				t.Error("a publish was confirmed")
			}
			if err := s.Close(); !strings.Contains(fmt.Sprint(err), "overwritten") || !bytes.Equal(read(t, path), content) {
				t.Errorf("Close returned %v, or changed the file", err)
			}
			expectSound(t, path, 3)
		})
	}
}

func TestAWALThatIsEmptiedStopsTheBroker(t *testing.T) {
	path := brokertest.Path(t)
	s := withMessages(t, path, core.Config{})
	must(t, os.Truncate(path+"-wal", 0))
	if err := s.publishOne(); err == nil {
		t.Error("a publish was confirmed")
	}
	if err := s.Close(); !strings.Contains(fmt.Sprint(err), "emptied") {
		t.Errorf("Close returned %v", err)
	}
	expectSound(t, path, 1)
}

func TestAReaderDoesNotKeepAMovedFileFromBeingSaved(t *testing.T) {
	path := brokertest.Path(t)
	s := withMessages(t, path, core.Config{})
	reader, err := reader.Connect(t.Context(), store.URI(path, "mode=ro"))
	must(t, err)
	defer reader.Close() //nolint:errcheck // It only reads.
	_, err = reader.ExecContext(t.Context(), "BEGIN; SELECT count(*) FROM meta")
	must(t, errors.Join(err, s.publishOne(), os.Rename(path, path+"2")))
	named := rescueCopy.FindStringSubmatch(fmt.Sprint(s.Close()))
	if named == nil {
		t.Fatalf("Close returned %v", s.Close())
	}
	expectSound(t, named[1], 4)
}

func TestWhatWaitsForATimedSyncIsSavedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		s := withMessages(t, path, core.Config{Sync: time.Hour})
		must(t, os.Rename(path, path+"2"))
		time.Sleep(time.Second)
		if err := s.publishOne(); err == nil {
			t.Error("a publish was confirmed")
		}
		<-s.Failed()
		expectSound(t, path+"2", 3)
	})
}

func TestACheckpointOrNewFileTimeFromAnotherProgramIsHarmless(t *testing.T) {
	path := brokertest.Path(t)
	s := withMessages(t, path, core.Config{})
	db, err := sql.Open("sqlite", path)
	must(t, err)
	for _, mode := range []string{"PASSIVE", "TRUNCATE"} {
		_, err := db.ExecContext(t.Context(), "PRAGMA wal_checkpoint("+mode+")")
		must(t, errors.Join(err, s.publishOne()))
	}
	must(t, errors.Join(db.Close(), os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)), s.publishOne(), s.Close()))
	expectSound(t, path, 6)
}
