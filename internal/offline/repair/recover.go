package repair

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Recover copies all that is sound in the file called name into a new file at path, and reports what it could not copy.
// The new file appears whole or not at all.
func Recover(ctx context.Context, name, path string) (report Report, err error) {
	for _, side := range []string{"", "-wal", "-journal"} {
		if _, err := os.Lstat(path + side); err == nil {
			return report, fault.New(message.ErrConflict, "%s exists already: choose another name", path+side)
		}
	}
	err = snapshot.Target{Path: path}.Create(func(partial *os.File) error {
		return read(ctx, name, func(source *reader.Conn, flaw error) error {
			report = Report{Findings: []Finding{}}
			if flaw != nil {
				report.add("the file", flaw.Error())
			}
			if err := partial.Truncate(0); err != nil {
				return err
			}
			if err := fill(ctx, newScanner(ctx, source, &report, flaw == nil || isCutShort(flaw)), partial.Name()); err != nil {
				return store.Describe(path, err)
			}
			return nil
		})
	})
	return report, err
}

func fill(ctx context.Context, s *scanner, path string) (err error) {
	target, err := reader.Connect(ctx, store.URI(path, ""))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	// The file is used only once it is finished, so it needs no journal.
	if _, err := target.ExecContext(ctx, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"); err != nil {
		return err
	}
	tables, err := createFile(ctx, target)
	if err != nil {
		return err
	}
	if _, err := target.ExecContext(ctx, "BEGIN"); err != nil {
		return err
	}
	for i := range tables {
		if err := s.copyTable(ctx, &tables[i], target); err != nil {
			return err
		}
	}
	if s.missing == len(tables) {
		return fault.New(message.ErrBadFile, "nothing can be recovered, since the schema in the file's first pages is lost")
	}
	// If every row could be read, the rules say what the original lacks, and what the rebuild will leave out.
	copied := &scanner{conn: target, report: s.report, targets: s.targets}
	if len(s.report.Findings) == 0 {
		if err := copied.checkRules(ctx); err != nil {
			return err
		}
	}
	if err := s.findIncompleteStreams(ctx, target); err != nil {
		return err
	}
	script := rebuildScript()
	// A file that may have had users must not let unauthenticated clients in because it was damaged.
	if slices.Contains(s.torn, "door") {
		script += requireLogin
	}
	// Likewise, a user whose topic permission is lost must not get every topic.
	if slices.Contains(s.torn, "topic_permission") {
		script += revokeAll
		s.report.add("table permission", "it is left out, because topic permissions may be lost; grant them again")
	}
	if _, err := target.ExecContext(ctx, script); err != nil {
		return err
	}
	err = target.GetContext(ctx, &s.report.Messages, `SELECT (SELECT count(*) FROM queue_messages) + (SELECT count(*) FROM stream_entries)
		+ (SELECT count(*) FROM list_items) + (SELECT count(*) FROM delayed) + (SELECT count(*) FROM mqtt_retained) + (SELECT count(*) FROM mqtt_will)`)
	if err == nil {
		_, err = target.ExecContext(ctx, "COMMIT")
	}
	return err
}

func (s *scanner) copyTable(ctx context.Context, t *table, target *reader.Conn) error {
	insert, err := target.PrepareContext(ctx, fmt.Sprintf(`INSERT INTO %s (%s) VALUES (?%s) ON CONFLICT DO NOTHING`,
		t.Name, strings.Join(t.columns, ", "), strings.Repeat(", ?", len(t.columns)-1)))
	if err != nil {
		return err
	}
	uncancelled := context.WithoutCancel(ctx) // the scan checks ctx; here that would cost a goroutine for each row
	return errors.Join(s.scan(ctx, t, func(values row) error {
		for i, value := range values {
			if bytes, ok := value.([]byte); ok && bytes == nil {
				values[i] = []byte{} // nil would bind as NULL
			}
		}
		_, err := insert.ExecContext(uncancelled, values...)
		if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_IOERR_WRITE {
			return errors.New(store.SuggestLimit(e).Error()) // not wrapped, or the scan would mistake it for a damaged row
		}
		return err
	}), insert.Close())
}
