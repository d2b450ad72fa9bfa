package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
	"github.com/coney/coney/message"
)

// migrations[n] brings a file of format n+1 to the next format. In a cluster a migration is an entry of the log, like
// any other write. So every node migrates at the same position, after the last write of the earlier release.
var migrations = func() (all []*Statement) {
	for version := 2; version <= format.Version; version++ {
		all = append(all, register(&Statement{name: fmt.Sprint("migration.", version), sql: format.Migration(version), migratesTo: version}))
	}
	return all
}()

// apply runs a write of a cluster's log, which may be a migration.
func (f *file) apply(statement *Statement, args []direct.Value) error {
	if statement.migratesTo == 0 {
		return f.write(statement, args)
	}
	if !f.open {
		if err := f.begin(); err != nil {
			return err
		}
	}
	return f.script(format.MigrationScript(statement.migratesTo))
}

// migrate brings a file of an earlier format to the present one. It uses one transaction, so a failure or a power cut
// leaves the file as it was. replicator is nil outside a cluster.
func (f *file) migrate(log *slog.Logger, replicator Replicator) error {
	from, err := f.pragma("user_version")
	if err != nil || from == int64(format.Version) {
		return err
	}
	var needed int64
	began := time.Now()
	err = f.conn.GetContext(context.Background(), &needed, format.MigrationBytes)
	if err == nil && FreeSpace(filepath.Dir(f.path)) < needed {
		return errNoRoomToMigrate(from, needed)
	} else if err == nil {
		log.Info("migrating the file", "from", from, "to", format.Version, "needs", humanize.IBytes(uint64(needed)))
		err = f.runMigrations(from, replicator)
	}
	switch {
	case isFull(err):
		return errNoRoomToMigrate(from, needed)
	case errors.Is(err, ErrNotLeader), errors.Is(err, errBehind): // the other nodes may have the migration
		return err
	case err != nil:
		return fmt.Errorf("it cannot be brought from format %d to %d, and stays as it was: %w", from, format.Version, err)
	}
	log.Info("migrated the file, which earlier releases no longer open", "took", time.Since(began).Round(time.Millisecond))
	return f.checkpointIfRoom()
}

func errNoRoomToMigrate(from, needed int64) error {
	return fault.New(message.ErrNoSpace, "bringing it from format %d to %d needs %s of free space, so it stays as it was",
		from, format.Version, humanize.IBytes(uint64(needed)))
}

func (f *file) runMigrations(from int64, replicator Replicator) error {
	defer f.rollback()
	var writes writeEncoder
	for _, migration := range migrations[from-1:] {
		if err := f.apply(migration, nil); err != nil {
			return err
		}
		writes.add(migration, nil)
	}
	if replicator == nil {
		return f.commit()
	}
	return f.replicate(replicator, &writes)
}

// MigrateCopy brings a private copy of a file to the present format, and leaves the copy without a WAL. vfs is empty, or
// names the VFS that has the copy.
func MigrateCopy(path, vfs string) error {
	f, err := connectThrough(path, vfs)
	if err != nil {
		return err
	}
	version, err := f.identify(path)
	if err == nil && version != blank && version < format.Version {
		script := "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; BEGIN;\n"
		for _, migration := range migrations[version-1:] {
			script += format.MigrationScript(migration.migratesTo) + ";\n"
		}
		err = f.script(script + "COMMIT")
	}
	return errors.Join(err, f.close())
}
