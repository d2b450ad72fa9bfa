package reader

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// checkFormat refuses a file that this build cannot read. It uses plain PRAGMA statements, since the file could have a
// view that hides a function such as pragma_user_version.
func (f *File) checkFormat(ctx context.Context) error {
	var id, version, pageSize int64
	for name, value := range map[string]*int64{"application_id": &id, "user_version": &version, "page_size": &pageSize} {
		if err := f.conn.GetContext(ctx, value, "PRAGMA "+name); err != nil {
			return f.explainDamage(err)
		}
	}
	switch refusal := format.CheckHeader(f.name, id, version); {
	case f.seen.Size() < 512:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is not a SQLite database", f.name)
	case id == 0 && version == 0 && !f.shared && f.seen.Size() == pageSize:
		return fault.New(message.ErrBadFile, "%s is a blank SQLite database; if it was copied from a running broker, its -wal is missing", f.name)
	case refusal != nil:
		return refusal
	case !f.shared && f.seen.Size()%pageSize != 0:
		return fault.New(message.ErrBadFile, "%s is damaged: it is cut short", f.name)
	case version < int64(format.Version):
		return f.readMigrated(ctx)
	}
	// Rows are read once and in order, so a large cache would only cost memory. The CHECK constraints of a table that a
	// user has added must not run.
	if _, err := f.conn.ExecContext(ctx, "PRAGMA mmap_size = 0; PRAGMA cache_size = -128; PRAGMA ignore_check_constraints = ON"); err != nil {
		return f.explainDamage(err)
	}
	return f.checkSchema(ctx)
}

func (f *File) explainDamage(err error) error {
	if described := f.describe(err); errors.Is(described, message.ErrBadFile) && strings.Contains(err.Error(), "disk image is malformed") {
		return fault.New(message.ErrBadFile, "%s is damaged: it is cut short, or some of its pages are spoiled", f.name)
	}
	return err
}

// checkSchema refuses a file that lacks or has changed any part of coney's schema. It also refuses an addition that
// could change what coney's queries do.
func (f *File) checkSchema(ctx context.Context) error {
	ours, err := ourSchema()
	if err != nil {
		return err
	}
	theirs, err := readSchema(ctx, f.conn)
	if err != nil {
		return f.explainDamage(err)
	}
	for _, what := range slices.Sorted(maps.Keys(ours)) {
		if text, ok := theirs[what]; !ok {
			return f.errAltered(what, "is missing")
		} else if text != ours[what] && withoutComments(text) != withoutComments(ours[what]) {
			return f.errAltered(what, "is not as coney makes it")
		}
	}
	f.added = additions(theirs, ours)
	for _, what := range f.added {
		if !isHarmless(what, theirs[what]) {
			return f.errAltered(what, "is not coney's")
		}
	}
	return nil
}

func (f *File) errAltered(what, how string) error {
	return fault.New(message.ErrBadFile, "%s has an altered schema: %.100s %s", f.name, what, how)
}

// isHarmless reports whether something that a user has added is an ordinary table, an index or a view. A trigger
// or a virtual table runs code, and a table or view could hide a table-valued function of the same name.
func isHarmless(what, sql string) bool {
	kind, name, _ := strings.Cut(strings.ToLower(what), " ")
	hidesFunction := name == "json_each" || name == "json_tree" || strings.HasPrefix(name, "pragma_")
	return !hidesFunction && (kind == "index" || kind == "view" || kind == "table" && strings.HasPrefix(withoutComments(sql), "CREATE TABLE "))
}

// additions returns the objects that are in theirs and not in ours. It leaves out the tables and indexes that SQLite
// makes by itself.
func additions(theirs, ours map[string]string) (added []string) {
	for _, what := range slices.Sorted(maps.Keys(theirs)) {
		_, isOurs := ours[what]
		isSQLites := strings.HasPrefix(what, "index sqlite_autoindex_") || what == "table sqlite_sequence" || what == "table sqlite_stat1" || what == "table sqlite_stat4"
		if !isOurs && !isSQLites {
			added = append(added, what)
		}
	}
	return added
}

// Additions lists the tables, indexes and views that a user has added to the file, each as in "table notes".
func (f *File) Additions() []string { return f.added }

// LeftOutNotes tells a user of the additions, if there are any, that a copy of the file lacks them.
func LeftOutNotes(additions []string) []string {
	if len(additions) == 0 {
		return nil
	}
	return []string{"not coney's, and left out of the copy: " + strings.Join(additions, ", ")}
}

// Additions is [File.Additions] for a file that is too damaged to be opened.
func (c *Conn) Additions(ctx context.Context) ([]string, error) {
	ours, err := ourSchema()
	if err != nil {
		return nil, err
	}
	theirs, err := readSchema(ctx, c)
	return additions(theirs, ours), err
}

// CheckPages runs the pragma quick_check or integrity_check, and returns the damage that SQLite reports.
func (c *Conn) CheckPages(ctx context.Context, pragma string) (damage []string, err error) {
	var verdicts []string
	err = c.SelectContext(ctx, &verdicts, "PRAGMA "+pragma+"(10)")
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code()&0xff == sqlite3.SQLITE_ERROR {
		// An index or a table that a user has added needs a collation or a function that we lack. Check coney's tables
		// one by one, and skip those that have such an index.
		verdicts, err = nil, nil
		for i := 0; i < len(format.Tables) && err == nil; i++ {
			var more []string
			err = c.SelectContext(ctx, &more, "PRAGMA "+pragma+"('"+format.Tables[i].Name+"')")
			if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code()&0xff == sqlite3.SQLITE_ERROR {
				err = nil
			}
			verdicts = append(verdicts, more...)
		}
	}
	for line := range strings.Lines(strings.Join(verdicts, "\n")) {
		line = strings.TrimSpace(line)
		if line != "ok" && !strings.HasPrefix(line, "***") {
			damage = append(damage, line)
		}
	}
	return damage, err
}

var ourSchema = sync.OnceValues(func() (_ map[string]string, err error) {
	ctx := context.Background()
	c, err := Connect(ctx, ":memory:")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if _, err := c.ExecContext(ctx, format.CreationScript()); err != nil {
		return nil, err
	}
	return readSchema(ctx, c)
})

// readSchema returns each object's SQL by its type and name.
func readSchema(ctx context.Context, c *Conn) (map[string]string, error) {
	var rows []struct{ What, SQL string }
	err := c.SelectContext(ctx, &rows, `SELECT printf('%s %s', type, name) AS what, coalesce(sql, '') AS sql FROM sqlite_schema LIMIT 10000`)
	if len(rows) == 10000 {
		err = store.Damaged("its schema has too many objects")
	}
	objects := map[string]string{}
	for _, row := range rows {
		objects[row.What] += row.SQL
	}
	return objects, err
}

// quotedOrBlank matches either quoted SQL text, or a run of comments and white space. The run includes a comma or a
// closing bracket that follows it, because ALTER TABLE ADD COLUMN leaves white space there.
var quotedOrBlank = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`'[^']*'|"[^"]*"|\[[^\]]*\]|` + "`[^`]*`" + `|(?s:--[^\n]*|/\*.*?\*/|\s)+[,)]?`)
})

// withoutComments normalises SQL, so that two releases may differ in the schema's comments and layout.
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
