package store

import (
	"errors"
	"fmt"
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
	for format := from; format < Format && err == nil; format++ {
		err = f.script(migrations[:][format-1])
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
