package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	"modernc.org/sqlite"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
)

// Replica is a cluster member's file while no loop runs on it. It applies the writes of the leader. It is for one
// goroutine, and syncs only when it is closed or [SyncFile] is called.
type Replica struct{ file *file }

// Member says which node a file belongs to, and how much of the log the file holds. It is zero for a file that is in no
// cluster.
type Member struct {
	// ID is random, and distinguishes this node from any other that has had the same name.
	ID   uint64
	Name string
	LogPosition
}

// OpenReplica opens or creates a file whose lock the caller holds. A member's file of an earlier format keeps that
// format until the log has a migration.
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

// With leaveSyncsToLog, a power cut can lose the latest commits but cannot damage the file. The cluster's log still has
// those commits.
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
	// A file that no broker has opened lacks this row, and would not pass coney check.
	startMeta = SQL("meta.start", `INSERT OR IGNORE INTO meta (id, identity, next_id, clock, skew) VALUES (1, ?, 1, 0, 0)`)
)

// Member returns the node that the file belongs to.
func (r *Replica) Member() (m Member, err error) {
	err = r.file.get(loadMember, &m.ID, &m.Name, &m.Index, &m.Term)
	if errors.Is(err, sql.ErrNoRows) {
		return m, nil
	}
	return m, r.describe(err)
}

// SetMember assigns the file to a node. The zero Member takes the file out of its cluster.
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

// Migrate brings a file that is in no cluster to the present format.
func (r *Replica) Migrate(log *slog.Logger) error { return r.describe(r.file.migrate(log, nil)) }

// usersRows lists the tables in which a new broker makes rows by itself. Each value is an SQL condition that selects
// only the rows that users have made.
var usersRows = map[string]string{"meta": "0", "replica": "0", "vhost": "name <> '/'", "exchange": "name NOT LIKE 'amq.%'"}

// Used reports whether the file holds anything that a new file would not.
func (r *Replica) Used() (used bool, err error) {
	var tables []string
	ctx := context.Background()
	err = r.file.conn.SelectContext(ctx, &tables, `SELECT name FROM sqlite_schema WHERE type = 'table'`)
	for _, table := range tables {
		if err == nil && !used {
			query := fmt.Sprintf(`SELECT EXISTS (SELECT 1 FROM "%s" WHERE %s)`, strings.ReplaceAll(table, `"`, `""`), cmp.Or(usersRows[table], "1"))
			err = r.file.conn.GetContext(ctx, &used, query)
		}
	}
	return used, r.describe(err)
}

// Apply adds a leader's writes to the open transaction.
func (r *Replica) Apply(writes []byte) error { return r.describe(decodeWrites(writes, r.file.apply)) }

// Commit ends the transaction, and notes that the file holds the log up to this position.
func (r *Replica) Commit(position LogPosition) error {
	err := r.file.commitAt(position)
	if err == nil && r.file.walBytes >= largestWALPart {
		err = r.file.checkpoint(direct.KeepWAL)
	}
	return r.describe(err)
}

// Shrink gives some free pages back to the file system, and reports whether more are left. A busy file keeps more free
// pages, and Shrink spends less time on it.
func (r *Replica) Shrink(busy bool) (more bool, err error) {
	slack, limit := int64(idleSlack), 4*reclaimTime
	if busy {
		slack, limit = busySlack, reclaimTime
	}
	free, err := r.file.pragma("freelist_count")
	more = free*format.PageSize > slack
	if more {
		err = r.file.vacuum(min(free, largestWALPart/2/format.PageSize), limit)
	}
	if err == nil && (!more && !busy || r.file.walBytes >= largestWALPart) {
		err = r.file.checkpoint(direct.KeepWAL)
	}
	return more, r.describe(err)
}

// Replace makes the file a copy of the file at other, and then deletes other. It uses one synced transaction, so a
// reader sees either the old contents or the new.
func (r *Replica) Replace(other string) error {
	f := r.file
	err := f.copyPages(context.Background(), func(c pageCopier) (*sqlite.Backup, error) { return c.NewRestore(URI(other, "mode=ro&immutable=1")) })
	if err == nil {
		f.commits++
		err = SyncFile(f.path)
	}
	if err == nil {
		err = os.Remove(other) // first, since the checkpoint needs as much room again
	}
	if err == nil {
		err = f.checkpoint(direct.TruncateWAL)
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
			more, err = backup.Step(pagesAtOnce)
			if err == nil {
				err = ctx.Err()
			}
		}
		return errors.Join(err, backup.Finish())
	})
}

// CopyFile copies a member's file, which may be in use, page by page into an empty file. It returns how much of the log
// the copy holds.
func CopyFile(ctx context.Context, path, target string) (position LogPosition, err error) {
	f, err := connect(path, "mode=ro")
	if err != nil {
		return position, Describe(path, err)
	}
	defer func() { err = errors.Join(err, f.close()) }()
	// Outside a transaction, the copy would start again at every commit.
	var m Member
	err = f.script("BEGIN")
	if err == nil {
		err = f.get(loadMember, &m.ID, &m.Name, &m.Index, &m.Term)
	}
	if err == nil {
		err = f.copyPages(ctx, func(c pageCopier) (*sqlite.Backup, error) {
			return c.NewBackup(URI(target, "_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)"))
		})
	}
	if err != nil {
		return position, Describe(path, err)
	}
	return m.LogPosition, nil
}

// SyncFile makes every commit to a file survive a power cut, whoever has the file open. Syncing the WAL is enough,
// since SQLite syncs whatever it checkpoints. Closing the WAL is safe, since SQLite holds no lock on that file.
func SyncFile(path string) error {
	wal, err := os.OpenFile(path+"-wal", os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(wal.Sync(), wal.Close())
}
