//go:build unix && !linux

package store

// lookAt returns what is at a path.
func lookAt(path string, _ bool) (fileState, error) { return statPath(path) }
