//go:build unix && !linux

package store

// statFile returns the state of the file at a path.
func statFile(path string, _ bool) (fileState, error) { return statPath(path) }
