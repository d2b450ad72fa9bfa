package reader

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/overlay"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
)

// readMigrated goes on reading a file of an earlier format as if it had been migrated. The file itself stays as it is.
func (f *File) readMigrated(ctx context.Context) error {
	if err := f.checkSafeToMigrate(ctx); err != nil {
		return err
	}
	if f.shared && lock.Holder(f.path) != nil {
		return f.migrateCopy(ctx)
	}
	return f.migrateOverlay(ctx)
}

// checkSafeToMigrate refuses a file that would make the migration run SQL of the file's own: a trigger, a virtual table,
// or a view in place of one of coney's tables. The whole schema is checked after the migration.
func (f *File) checkSafeToMigrate(ctx context.Context) error {
	objects, err := readSchema(ctx, f.conn)
	if err != nil {
		return f.explainDamage(err)
	}
	for what, sql := range objects {
		hidesTable := slices.ContainsFunc(format.Tables, func(t format.Table) bool { return strings.EqualFold(what, "view "+t.Name) })
		if hidesTable || !isHarmless(what, sql) {
			return f.errAltered(what, "is not coney's")
		}
	}
	return nil
}

// migrateOverlay migrates the file in an overlay, which needs room only for the pages that change.
func (f *File) migrateOverlay(ctx context.Context) (err error) {
	if err := f.disconnect(); err != nil {
		return err
	}
	if f.migrated, err = overlay.New(f.path); err != nil {
		return err
	}
	if err := store.MigrateCopy(f.path, f.migrated.VFS); err != nil {
		return f.migrated.Explain(f.explainDamage(err))
	}
	return f.connectTo(ctx, store.URI(f.path, "mode=ro&immutable=1&vfs="+f.migrated.VFS))
}

// migrateCopy migrates a whole copy of the file. A file that a broker has open keeps changing, so an overlay would not
// last.
func (f *File) migrateCopy(ctx context.Context) (err error) {
	if f.scratch, err = os.MkdirTemp("", "coney-read-"); err != nil {
		return err
	}
	f.originalSize = f.Size()
	copied := filepath.Join(f.scratch, "migrated.db")
	if _, err := f.conn.ExecContext(ctx, "VACUUM INTO ?", copied); err != nil {
		return f.explainDamage(err)
	}
	if err := errors.Join(f.disconnect(), store.MigrateCopy(copied, "")); err != nil {
		return store.Describe(f.name, err)
	}
	f.path, f.sawSides = copied, false
	return f.connect(ctx)
}
