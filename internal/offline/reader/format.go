package reader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// checkFormat uses plain PRAGMA statements, since the file could have a view named like the function of one.
func (f *File) checkFormat(ctx context.Context) error {
	var id, format, pageSize int64
	for name, value := range map[string]*int64{"application_id": &id, "user_version": &format, "page_size": &pageSize} {
		if err := f.conn.GetContext(ctx, value, "PRAGMA "+name); err != nil {
			return f.explainDamage(err)
		}
	}
	switch {
	case f.seen.Size() < 512:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is not a SQLite database", f.name)
	case id == 0 && format == 0 && !f.shared && f.seen.Size() == pageSize:
		return fault.New(message.ErrBadFile, "%s is a blank SQLite database; if it was copied from a running broker, its -wal is missing", f.name)
	case id != store.ApplicationID || format < 1:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is another program's SQLite database", f.name)
	case format > int64(store.Format):
		return fault.New(message.ErrBadFile, "%s has format %d and this coney reads up to %d: use a newer coney", f.name, format, store.Format)
	case !f.shared && f.seen.Size()%pageSize != 0:
		return fault.New(message.ErrBadFile, "%s is damaged: it is cut short", f.name)
	case format < int64(store.Format):
		return f.migrateAside(ctx)
	}
	// Rows are read once and in order, so a large cache would only cost memory.
	if _, err := f.conn.ExecContext(ctx, "PRAGMA mmap_size = 0; PRAGMA cache_size = -128"); err != nil {
		return f.explainDamage(err)
	}
	return f.checkSchema(ctx)
}

// migrateAside goes on with a copy of a file of an earlier format, since reading must not change it.
func (f *File) migrateAside(ctx context.Context) (err error) {
	if f.scratch == "" {
		if f.scratch, err = os.MkdirTemp("", "coney-read-"); err != nil {
			return err
		}
	}
	f.originalSize = f.Size()
	copied := filepath.Join(f.scratch, "migrated.db")
	if _, err := f.conn.ExecContext(ctx, "VACUUM INTO ?", copied); err != nil {
		return f.explainDamage(err)
	} else if f.changed() {
		return fmt.Errorf("%s changed while it was read; try again", f.name)
	}
	if err := errors.Join(f.disconnect(), store.MigrateCopy(copied)); err != nil {
		return store.Describe(f.name, err)
	}
	f.path, f.sawSides = copied, false
	return f.connect(ctx)
}

func (f *File) explainDamage(err error) error {
	if described := f.describe(err); errors.Is(described, message.ErrBadFile) && strings.Contains(err.Error(), "disk image is malformed") {
		return fault.New(message.ErrBadFile, "%s is damaged: it is cut short, or its first pages are spoiled", f.name)
	}
	return err
}

func (f *File) checkSchema(ctx context.Context) error {
	ours, err := ourSchema()
	if err != nil {
		return err
	}
	theirs, err := readSchema(ctx, f.conn)
	if err != nil {
		return f.explainDamage(err)
	}
	altered := func(what, how string) error {
		return fault.New(message.ErrBadFile, "%s has an altered schema: %.100s %s", f.name, what, how)
	}
	for _, what := range slices.Sorted(maps.Keys(ours)) {
		if text, ok := theirs[what]; !ok {
			return altered(what, "is missing")
		} else if text != ours[what] {
			return altered(what, "is not as coney makes it")
		}
	}
	for _, what := range slices.Sorted(maps.Keys(theirs)) {
		if _, ok := ours[what]; !ok {
			return altered(what, "is not coney's")
		}
	}
	return nil
}

var ourSchema = sync.OnceValues(func() (_ map[string]string, err error) {
	ctx := context.Background()
	c, err := Connect(ctx, ":memory:")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if _, err := c.ExecContext(ctx, store.CreationScript()); err != nil {
		return nil, err
	}
	return readSchema(ctx, c)
})

// readSchema returns each object's SQL by its type and name.
func readSchema(ctx context.Context, c *Conn) (map[string]string, error) {
	var rows []struct{ What, SQL string }
	err := c.SelectContext(ctx, &rows, `SELECT printf('%s %s', type, name) AS what, coalesce(sql, '') AS sql FROM sqlite_schema LIMIT 10000`)
	objects := map[string]string{}
	for _, row := range rows {
		objects[row.What] += withoutComments(row.SQL)
	}
	return objects, err
}

// quotedOrBlank matches whatever SQLite reads as quoted, or else a run of comments and white space with the
// comma or the bracket that follows it. Adding a column leaves blanks there.
var quotedOrBlank = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`'[^']*'|"[^"]*"|\[[^\]]*\]|` + "`[^`]*`" + `|(?s:--[^\n]*|/\*.*?\*/|\s)+[,)]?`)
})

// withoutComments lets two releases differ in the schema's comments and layout.
func withoutComments(sql string) string {
	return strings.TrimSpace(quotedOrBlank().ReplaceAllStringFunc(sql, func(match string) string {
		if strings.ContainsAny(match[:1], "'\"[`") {
			return match
		} else if last := match[len(match)-1:]; last == "," || last == ")" {
			return last
		}
		return " "
	}))
}
