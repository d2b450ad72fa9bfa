//go:build !darwin

package outbox

import "os"

func syncFile(f *os.File) error { return f.Sync() }
