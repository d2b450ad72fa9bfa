package store

import (
	"math"

	"golang.org/x/sys/windows"
)

// diskSpace returns the bytes that a user may still write to a folder's file system, and its size.
func diskSpace(folder string) (free, total int64) {
	var available, size uint64
	name, err := windows.UTF16PtrFromString(folder)
	if err != nil || windows.GetDiskFreeSpaceEx(name, &available, &size, nil) != nil {
		return math.MaxInt64, math.MaxInt64
	}
	return int64(available), int64(size)
}
