//go:build !linux

package cluster

import "os"

func syncData(f *os.File) error { return f.Sync() }
