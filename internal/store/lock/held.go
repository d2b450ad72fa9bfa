package lock

import "os"

// IsHeld reports whether a process holds a resolved path now. It creates and changes nothing.
func IsHeld(path string) bool {
	file, err := os.Open(path + ".lock")
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // It was only read.
	taken, err := lockFile(file)
	return err == nil && !taken
}
