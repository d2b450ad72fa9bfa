//go:build !linux

package cli

import "os"

// TakeArgs returns the process's arguments.
func TakeArgs() []string { return os.Args[1:] }
