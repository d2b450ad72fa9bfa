package outbox_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/coney/coney/transport/outbox"
)

func TestCommittedRowsArriveInOrderWithoutAFlush(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a")
	r.receive("jobs", "a")
	r.exec(`BEGIN; INSERT INTO coney_outbox (name, body) VALUES ('jobs', 'rolled back')`)
	r.expect("jobs")
	r.exec(`ROLLBACK`)
	r.insertMany("jobs", 1500, "n")
	r.receive("jobs", numbers(1, 1500)...)
}

func TestRowsWaitWhileTheBrokerIsClosed(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a")
	must(t, r.broker.Close())
	r.expectRows()
	r.insert("jobs", "b", "c")
	r.exec(`UPDATE coney_outbox SET created = created - 40 * 86400000`)
	r.start().expect("jobs", "a", "b", "c")
}

// The backup holds rows that have been moved, and gives out ids again. A power cut that undoes commits, and a crash
// before the moved rows are deleted, leave the same kind of file.
func TestARestoredBackupRepeatsNothingAndLosesNothing(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a", "b")
	r.backUp("backup.db")
	r.insert("jobs", "c", "d")
	r.stop()
	r.restore("backup.db")
	r.insert("jobs", "e", "f", "g")
	r.backUp("later.db")
	must(t, r.db.Close())
	r.start().expect("jobs", "a", "b", "c", "d", "e", "f", "g")

	r.stop()
	r.restore("later.db")
	must(t, r.db.Close())
	r.start().expect("jobs", "a", "b", "c", "d", "e", "f", "g")
	must(t, r.box.Close())
	r.expectRows()
}

func TestABackupIsRestoredWhileTheOutboxRuns(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a")
	r.backUp("backup.db")
	r.insert("jobs", "b")
	r.flush()
	conn, err := r.db.Conn(t.Context())
	must(t, err)
	must(t, conn.Raw(func(raw any) error {
		restore, err := raw.(interface {
			NewRestore(string) (*sqlite.Backup, error)
		}).NewRestore(r.path("backup.db"))
		must(t, err)
		_, err = restore.Step(-1)
		must(t, err)
		return restore.Finish()
	}))
	must(t, conn.Close())
	r.insert("jobs", "c") // it has the id of b
	r.expect("jobs", "a", "b", "c")
}

// The broker no longer has the tokens of the backup's rows.
func TestAVeryOldBackupRepeatsNothingAndLosesNothing(t *testing.T) {
	const many = 21_000
	r := newRig(t).start()
	r.insert("jobs", "old")
	r.insert("missing", "held")
	r.backUp("backup.db")
	r.exec(`WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < ?)
		INSERT INTO coney_outbox (name, exchange) SELECT 'nowhere', 'amq.direct' FROM c`, many)
	r.flush()
	if kept := r.column(r.connect("coney.db"), `SELECT count(*) < 21000 AND min(app_row) > 2 FROM outbox_moved`); kept[0] != "1" {
		t.Fatal("the broker has not forgotten the oldest rows")
	}
	r.stop()
	r.restore("backup.db")
	r.exec(`INSERT INTO coney_outbox (name, body, created) VALUES ('jobs', 'from a clock in 1970', 5)`)
	r.exec(`INSERT INTO coney_outbox (name, body, created) SELECT 'jobs', 'from a clock that is set back', created FROM coney_outbox WHERE id = 1`)
	r.insert("jobs", "new")
	must(t, r.db.Close())
	r.start().expect("jobs", "old", "from a clock in 1970", "from a clock that is set back", "new")
	r.expectFailures("2 missing")
	must(t, r.box.Close())
	r.expectRows("held")
}

func TestATableThatIsDroppedIsMadeAgain(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a", "b")
	r.flush()
	r.exec(`DROP TABLE coney_outbox`)
	r.flush()
	r.insert("jobs", "c")
	r.expect("jobs", "a", "b", "c")
}

func TestAFileThatIsDeletedAndMadeAgainIsFollowed(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a")
	r.insert("missing", "held")
	r.receive("jobs", "a")
	r.flush()
	must(t, r.db.Close())
	for _, name := range []string{"app.db", "app.db-wal", "app.db-shm"} {
		if err := os.Remove(r.path(name)); err != nil {
			t.Skipf("this system cannot delete an open file: %v", err)
		}
	}
	if err := r.box.Flush(t.Context()); err == nil {
		t.Error("a flush without a file succeeded")
	}
	r.db = r.connect("app.db")
	r.exec(`PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL; CREATE TABLE photos (name)`)
	r.flush()
	r.insert("jobs", "b")
	r.receive("jobs", "b")
	r.expectFailures()
}

func TestAFileThatIsMovedRepeatsNothing(t *testing.T) {
	r := newRig(t).start()
	r.insert("jobs", "a")
	r.backUp("backup.db")
	r.stop()
	elsewhere := &rig{T: t, folder: t.TempDir()}
	must(t, os.Rename(r.path("backup.db"), elsewhere.path("app.db")))
	must(t, os.Rename(r.path("coney.db"), elsewhere.path("coney.db")))
	elsewhere.options.SwitchToWAL = true
	elsewhere.start().insert("jobs", "b")
	elsewhere.expect("jobs", "a", "b")
}

// The original has forgotten the tokens of its oldest rows, and the copy's own row lies among them.
func TestACopyOfTheFileKeepsItsOwnRows(t *testing.T) {
	r := newRig(t).start()
	r.backUp("copy.db")
	r.insert("jobs", "original")
	other := r.connect("copy.db")
	_, err := other.Exec(`INSERT INTO coney_outbox (name, body, created) VALUES ('jobs', 'copy', ?)`, r.column(r.db, `SELECT created FROM coney_outbox`)[0])
	must(t, err)
	r.exec(`WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 21000)
		INSERT INTO coney_outbox (name, exchange) SELECT 'nowhere', 'amq.direct' FROM c`)
	r.insert("jobs", "recent")
	r.flush()
	r.backUp("recent.db")
	_, err = r.connect("recent.db").Exec(`DELETE FROM coney_outbox WHERE body IS NOT 'recent'`)
	must(t, err)
	for _, name := range []string{"copy.db", "recent.db", "copy.db"} {
		box, err := outbox.OpenWith(r.broker, r.path(name), outbox.Options{SwitchToWAL: true})
		must(t, err)
		must(t, errors.Join(box.Flush(t.Context()), box.Close()))
	}
	r.expect("jobs", "original", "recent", "copy")
}

// With a time between syncs, a message that is not on disk could be lost together with its row.
func TestMovedRowsAreSyncedWhateverTheBrokersInterval(t *testing.T) {
	r := newRig(t)
	r.brokerOptions.Sync = time.Hour
	r.start().insert("jobs", "a")
	r.flush()
	if committed := r.column(r.connect("coney.db"), `SELECT body FROM queue_messages`); len(committed) != 1 {
		t.Errorf("another connection sees the messages %q", committed)
	}
}
