package store

import (
	"errors"
	"fmt"

	"github.com/coney/coney/internal/format"
)

// migrate brings a file to the present format in one transaction, so that a failure or a power cut leaves
// the file as it was.
func (f *file) migrate(from int) error {
	if from == format.Version {
		return nil
	}
	if err := f.script(format.MigrationScript(from)); err != nil {
		_ = f.script("ROLLBACK") // SQLite may have done so already
		return fmt.Errorf("it cannot be brought from format %d to %d, and stays as it was: %w", from, format.Version, err)
	}
	return nil
}

// MigrateCopy brings a private copy of a file to the present format.
func MigrateCopy(path string) error {
	f, err := connect(path, "mode=rw")
	if err != nil {
		return err
	}
	version, err := f.identify(path)
	if err == nil && version != blank {
		err = f.migrate(version)
	}
	return errors.Join(err, f.close())
}
