package cluster

import (
	"errors"
	"os"
	"runtime"
)

// syncFolder makes a folder's entries survive a power cut. Windows has no such call, and needs none.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
