package store

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Format is the version of the file format that this build writes. It reads every earlier one.
const Format = len(migrations) + 1

// migrate brings a file to the present format in one transaction, so that a failure or a power cut leaves
// it as it was.
func (f *file) migrate(from int) error {
	if from == Format {
		return nil
	}
	err := f.script("BEGIN IMMEDIATE")
	if err == nil {
		err = f.forEachView(`DROP VIEW IF EXISTS $name;`)
	}
	for format := from; format < Format && err == nil; format++ {
		err = f.script(migrations[:][format-1])
	}
	if err == nil {
		err = f.forEachView(`$0`)
	}
	if err == nil {
		err = f.script(fmt.Sprintf("PRAGMA user_version = %d; COMMIT", Format))
	}
	if err != nil {
		_ = f.script("ROLLBACK") // SQLite may have done so already
		return fmt.Errorf("it cannot be brought from format %d to %d, and stays as it was: %w", from, Format, err)
	}
	return nil
}

// forEachView runs SQL made from each of the present views. A migration drops them first and makes them
// last, so that it need only change the tables.
func (f *file) forEachView(template string) error {
	view := regexp.MustCompile(`(?ms)^CREATE VIEW (?P<name>\w+).*?;\r?$`)
	var script []byte
	for _, match := range view.FindAllStringSubmatchIndex(schema, -1) {
		script = view.ExpandString(script, template, schema, match)
	}
	return f.script(string(script))
}

// IsLaterThan reports whether a table, or its column if one is named, came with a later format than this one.
func IsLaterThan(format int, table, column string) bool {
	addition := "CREATE TABLE " + table + " "
	if column != "" {
		addition = "ALTER TABLE " + table + " ADD COLUMN " + column + " "
	}
	later := migrations[min(max(format, 1), Format)-1:]
	return slices.ContainsFunc(later, func(script string) bool { return strings.Contains(script, addition) })
}

// MigrateCopy brings a private copy of a file to the present format.
func MigrateCopy(path string) error {
	f, err := connect(path, "mode=rw")
	if err != nil {
		return err
	}
	format, err := f.identify(path)
	if err == nil && format != blank {
		err = f.migrate(format)
	}
	return errors.Join(err, f.close())
}
