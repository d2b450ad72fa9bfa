package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
)

// Statement is a named piece of SQL about one table. Declare it in a package variable, beside the code that runs it.
type Statement struct {
	name, sql string
	// key identifies the statement in a cluster's log. It has a checksum of the SQL, so that a later release cannot run
	// different SQL under the same name.
	key     string
	table   int
	deletes bool
	// migratesTo is the format that the statement brings the file to. It is zero for all but [migrations].
	migratesTo int
}

// tableNames gives each table a number. Only package initialisation writes it.
var tableNames []string

// SQL declares a statement. Its name is "table.verb", and it uses no other table, so that a read knows which buffered
// writes it must see.
//
// A write must give the same rows on any machine. So it must not use SQLite's clock, SQLite's random numbers, or a
// LIMIT without an ORDER BY.
//
// Use plain ? parameters. In a LIMIT, or in a comparison under ORDER BY, write ?+0, or SQLite will plan the statement
// again for each value.
func SQL(name, sql string) *Statement {
	table, _, _ := strings.Cut(name, ".")
	if !slices.Contains(tableNames, table) {
		tableNames = append(tableNames, table)
	}
	return register(&Statement{name: name, sql: sql, table: slices.Index(tableNames, table), deletes: strings.HasPrefix(sql, "DELETE")})
}

// beforeRead lets a statement see the batch's writes, and notes whether it may see any that are not committed.
func (tx *Tx) beforeRead(statement *Statement) {
	log := tx.log(statement.table)
	tx.flush(log)
	tx.sync.dependent = tx.sync.dependent || log.uncommitted
}

// query runs a read that sees the batch's writes, and passes the open rows to read.
func (tx *Tx) query(statement *Statement, args []any, read func(*sqlx.Rows) error) {
	tx.beforeRead(statement)
	if tx.err != nil {
		return
	}
	tx.rows++
	if err := tx.file.query(statement, args, read); err != nil {
		tx.Fail(fmt.Errorf("%s: %w", statement.name, err))
	}
}

func (f *file) query(statement *Statement, args []any, read func(*sqlx.Rows) error) error {
	prepared, err := f.prepare(statement)
	if err != nil {
		return err
	}
	rows, err := prepared.QueryxContext(context.Background(), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := read(rows); err != nil {
		return err
	}
	return rows.Err()
}

// Get reads the first row's columns into dest, and reports whether there was one.
func (tx *Tx) Get(statement *Statement, dest []any, args ...any) (found bool) {
	tx.query(statement, args, func(rows *sqlx.Rows) error {
		found = rows.Next()
		if !found {
			return nil
		}
		return rows.Scan(dest...)
	})
	return found && tx.err == nil
}

// Select reads every row into a struct whose fields are named as the columns are, in any case or
// by a db tag.
func Select[T any](tx *Tx, statement *Statement, args ...any) (all []T) {
	tx.query(statement, args, func(rows *sqlx.Rows) error {
		for rows.Next() {
			var row T
			if err := rows.StructScan(&row); err != nil {
				return err
			}
			all = append(all, row)
		}
		return nil
	})
	tx.rows += len(all)
	return all
}
