//go:build !linux

package conn

import "syscall"

// canWatchInput is false, so no connection rests on this system.
const canWatchInput = false

type inputWatch struct{}

func watchInput(syscall.RawConn, func()) *inputWatch { return nil }

func (*inputWatch) stop() {}
