package reader

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestACopyIsNotUsedIfABrokerOpensOrClosesTheFileMeanwhile(t *testing.T) {
	for name, meanwhile := range map[string]func(path string) error{
		"the -wal is removed":  func(path string) error { return os.Remove(path + "-wal") },
		"a -shm is created":    func(path string) error { return os.WriteFile(path+"-shm", nil, 0o600) },
		"the file has changed": func(path string) error { return os.WriteFile(path, []byte("after a checkpoint"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "coney.db")
			err := errors.Join(os.WriteFile(path, []byte("pages"), 0o600), os.WriteFile(path+"-wal", []byte("frames"), 0o600))
			before, statErr := os.Stat(path)
			if err := errors.Join(err, statErr, meanwhile(path)); err != nil {
				t.Fatal(err)
			}
			f := &File{path: path}
			if err := f.moveToScratch(before); !errors.Is(err, errCopyOutdated) || f.path != path || f.scratch != "" {
				t.Errorf("got %v, and the next read would use %s", err, f.path)
			}
		})
	}
}
