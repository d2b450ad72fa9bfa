// Package format defines what a coney file holds and how its rows are laid out. The broker and every tool that
// reads a file take the following from here, so that they cannot disagree:
//
//   - the schema and its migrations (schema.sql, migrations.go);
//   - how an owner and a position are packed into a key (key.go), and how a message becomes a row (row.go);
//   - the SQL that says which rows count (sql.go) and works the counters out from them (recount.go);
//   - the list of tables, with their parents and secrets (tables.go).
//
// It opens no file and runs no SQL.
package format

import (
	_ "embed"
	"fmt"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Schema is the text of schema.sql.
//
//go:generate cp ../../schema.sql schema.sql
//go:embed schema.sql
var Schema string

const (
	// ApplicationID marks a SQLite database as a coney file. It spells "cony".
	ApplicationID = 0x636f6e79
	// Version is the format that this build writes. It reads every earlier format too.
	Version = len(migrations) + 1
	// PageSize is the size in bytes of a new file's pages.
	PageSize = 8192
)

// PageSettings returns the SQL that must be the first to run on a blank database. SQLite silently ignores
// page_size after auto_vacuum, and both once the database is in WAL mode.
func PageSettings() string {
	return fmt.Sprintf("PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL;", PageSize)
}

// SchemaScript returns the transaction that creates the tables and views, and marks the database as a coney file.
func SchemaScript() string {
	return fmt.Sprintf("BEGIN IMMEDIATE;\n%s\nPRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", Schema, ApplicationID, Version)
}

// CreationScript returns the SQL that makes a blank database an empty coney file.
func CreationScript() string { return PageSettings() + SchemaScript() }

// CheckHeader refuses the file called name unless its application_id and user_version are those of a format that
// this build reads.
func CheckHeader(name string, applicationID, version int64) error {
	switch {
	case applicationID != ApplicationID || version < 1:
		return fault.New(message.ErrBadFile, "%s is not a coney file: it is another program's SQLite database", name)
	case version > int64(Version):
		return fault.New(message.ErrBadFile, "%s has format %d and this coney reads up to %d: use a newer coney", name, version, Version)
	}
	return nil
}
