package sendqueue

import "golang.org/x/sys/unix"

func unacknowledged(fd uintptr) int {
	queued, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) // 0 after an error
	return queued
}
