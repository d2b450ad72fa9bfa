package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"modernc.org/sqlite"

	"github.com/coney/coney/internal/format"
)

// Replica is a member's file while no loop has it: it takes the writes that a leader has recorded. It
// is for one goroutine, and syncs only when it is closed or [SyncFile] is called.
type Replica struct{ file *file }

// Member says whose file this is, and how much of the log it holds. It is zero for a file by itself.
type Member struct {
	// ID is random, and tells this node from every other that has had its name.
	ID   uint64
	Name string
	LogPosition
}

// OpenReplica opens or creates a file whose lock the caller holds.
func OpenReplica(path string) (*Replica, error) {
	f, err := openFile(path, "")
	if err != nil {
		return nil, err
	}
	if err := f.script(fmt.Sprint(leaveSyncsToLog, "; PRAGMA journal_size_limit = ", 2*largestWALPart)); err != nil {
		return nil, errors.Join(Describe(path, err), f.close())
	}
	return &Replica{f}, nil
}

// A power cut then takes the latest commits, which the cluster's log still has, and never the file.
const leaveSyncsToLog = "PRAGMA synchronous = NORMAL"

func (r *Replica) describe(err error) error {
	if err == nil {
		return nil
	}
	r.file.rollback()
	r.file.distrusted = true
	return Describe(r.file.path, err)
}

var (
	loadMember   = SQL("replica.load", `SELECT node, name, log_index, log_term FROM replica`)
	saveMember   = SQL("replica.save", `INSERT OR REPLACE INTO replica (id, node, name, log_index, log_term) VALUES (1, ?, ?, ?, ?)`)
	deleteMember = SQL("replica.delete", `DELETE FROM replica`)
	// A file that no broker has had lacks this row, and would not pass a check.
	startMeta = SQL("meta.start", `INSERT OR IGNORE INTO meta (id, identity, next_id, clock, skew) VALUES (1, ?, 1, 0, 0)`)
)

// Member returns whose file this is.
func (r *Replica) Member() (m Member, err error) {
	if err = r.file.get(loadMember, &m.ID, &m.Name, &m.Index, &m.Term); errors.Is(err, sql.ErrNoRows) {
		return m, nil
	}
	return m, r.describe(err)
}

// SetMember gives the file to a member or, with the zero Member, takes it out of its cluster.
func (r *Replica) SetMember(m Member) (err error) {
	if m == (Member{}) {
		err = r.file.write(deleteMember, nil)
	} else if err = r.file.write(startMeta, appendArgs(nil, []any{NewIdentity()})); err == nil {
		err = r.file.write(saveMember, appendArgs(nil, []any{m.ID, m.Name, m.Index, m.Term}))
	}
	if err == nil {
		err = r.file.commit()
	}
	if err == nil {
		err = SyncFile(r.file.path)
	}
	return r.describe(err)
}

// ownRows selects, where that is not all of them, the rows that a broker does not make by itself.
var ownRows = map[string]string{"meta": "0", "replica": "0", "vhost": "name <> '/'", "exchange": "name NOT LIKE 'amq.%'"}

// Used reports whether the file holds anything that a new one would not.
func (r *Replica) Used() (used bool, err error) {
	var tables []string
	ctx := context.Background()
	err = r.file.conn.SelectContext(ctx, &tables, `SELECT name FROM sqlite_schema WHERE type = 'table'`)
	for _, table := range tables {
		if err == nil && !used {
			query := fmt.Sprintf(`SELECT EXISTS (SELECT 1 FROM "%s" WHERE %s)`, strings.ReplaceAll(table, `"`, `""`), cmp.Or(ownRows[table], "1"))
			err = r.file.conn.GetContext(ctx, &used, query)
		}
	}
	return used, r.describe(err)
}

// Apply adds a leader's writes to the open transaction.
func (r *Replica) Apply(writes []byte) error { return r.describe(play(writes, r.file.write)) }

// Commit ends the transaction, which brings the file up to mark.
func (r *Replica) Commit(mark LogPosition) error {
	err := r.file.commitAt(mark)
	if err == nil && r.file.walBytes >= largestWALPart {
		err = r.file.checkpoint("PASSIVE")
	}
	return r.describe(err)
}

// Shrink gives some free pages back to the file system, and reports whether more are left. A busy
// file keeps more of them, and is held up for less long.
func (r *Replica) Shrink(busy bool) (more bool, err error) {
	slack, limit := int64(quietSlack), 4*reclaimTime
	if busy {
		slack, limit = busySlack, reclaimTime
	}
	free, err := r.file.pragma("freelist_count")
	if more = free*format.PageSize > slack; more {
		err = r.file.vacuum(min(free, largestWALPart/2/format.PageSize), limit)
	}
	if err == nil && (!more && !busy || r.file.walBytes >= largestWALPart) {
		err = r.file.checkpoint("PASSIVE")
	}
	return more, r.describe(err)
}

// Replace makes the file a copy of another, in one synced transaction, so that whoever reads it
// meanwhile sees the old or the new. It deletes the other.
func (r *Replica) Replace(other string) error {
	f := r.file
	err := f.copyPages(context.Background(), func(c pageCopier) (*sqlite.Backup, error) { return c.NewRestore(uri(other, "mode=ro&immutable=1")) })
	if err == nil {
		f.commits++
		err = SyncFile(f.path)
	}
	if err == nil {
		err = os.Remove(other) // first, since the checkpoint needs as much room again
	}
	if err == nil {
		err = f.checkpoint("TRUNCATE")
	}
	return r.describe(err)
}

// Close drops what is not committed.
func (r *Replica) Close() error {
	r.file.rollback()
	return r.file.close()
}

type pageCopier interface {
	NewBackup(target string) (*sqlite.Backup, error)
	NewRestore(source string) (*sqlite.Backup, error)
}

func (f *file) copyPages(ctx context.Context, start func(pageCopier) (*sqlite.Backup, error)) error {
	const pagesAtOnce = 1024
	return f.conn.Raw(func(raw any) error {
		copier, ok := raw.(pageCopier)
		if !ok {
			return fmt.Errorf("the SQLite driver's %T cannot copy a file", raw)
		}
		backup, err := start(copier)
		if err != nil {
			return err
		}
		for more := true; more && err == nil; {
			if more, err = backup.Step(pagesAtOnce); err == nil {
				err = ctx.Err()
			}
		}
		return errors.Join(err, backup.Finish())
	})
}

// CopyFile copies a member's file, which may be in use, page for page into an empty one. It returns
// how much of the log the copy holds.
func CopyFile(ctx context.Context, path, target string) (mark LogPosition, err error) {
	f, err := connect(path, "mode=ro")
	if err != nil {
		return mark, Describe(path, err)
	}
	defer func() { err = errors.Join(err, f.close()) }()
	// Outside a transaction, the copy would start again at every commit.
	var m Member
	if err = f.script("BEGIN"); err == nil {
		err = f.get(loadMember, &m.ID, &m.Name, &m.Index, &m.Term)
	}
	if err == nil {
		err = f.copyPages(ctx, func(c pageCopier) (*sqlite.Backup, error) {
			return c.NewBackup(uri(target, "_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)"))
		})
	}
	if err != nil {
		return mark, Describe(path, err)
	}
	return m.LogPosition, nil
}

// SyncFile makes all that has been committed to a file outlast a power cut, whoever has it open.
// SQLite has synced whatever has left the WAL, and holds no lock on the WAL that a close could drop.
func SyncFile(path string) error {
	wal, err := os.OpenFile(path+"-wal", os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(wal.Sync(), wal.Close())
}

// Outdated refuses a member's file of an earlier format, for any use but detaching it.
func (r *Replica) Outdated() error { return r.describe(r.file.outdated) }
