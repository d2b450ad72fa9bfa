package cluster

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// stuckAfter leaves time to hand over, and for clients to connect again, within three seconds.
const stuckAfter = 1500 * time.Millisecond

func currentThread() int64 { return int64(unix.Gettid()) }

// threadTime returns the processor time that a thread of this process has used.
func threadTime(thread int64) time.Duration {
	const perThread, scheduled = 4, 2 // how pthread_getcpuclockid(3) makes a clock's id
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(thread)<<3|perThread|scheduled, &used) // it fails only if the thread has ended
	return time.Duration(used.Nano())
}

// device is the disk that holds a node's files. Either field may be nil.
type device struct {
	// onDisk is any file on the disk. statistics is the block device's stat file in /sys.
	onDisk, statistics *os.File
}

// openDevice takes the path of a file on the disk. It ignores what it cannot open, since a node works without it. A
// network file system, for example, has no block device.
func openDevice(path string) *device {
	d := &device{}
	d.onDisk, _ = os.OpenFile(path, os.O_WRONLY, 0)
	var info unix.Stat_t
	if unix.Stat(path, &info) == nil {
		number := uint64(info.Dev) //nolint:unconvert // It has 32 bits on some processors.
		d.statistics, _ = os.Open(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(number), unix.Minor(number)))
	}
	return d
}

func (d *device) close() { _, _ = d.onDisk.Close(), d.statistics.Close() }

// awaitThaw waits while the file system is frozen, by writing no bytes. SQLite would otherwise wait in a page fault on
// its mapped -shm file. Go cannot interrupt that, so the next garbage collection would stop the whole process.
func (d *device) awaitThaw() { _, _ = d.onDisk.Write(nil) }

func (d *device) activity() activity {
	var text [512]byte
	length, _ := d.statistics.ReadAt(text[:], 0) // the file is shorter than text, so the error is always io.EOF
	return parseActivity(string(text[:length]))
}

// parseActivity reads the format of the kernel's Documentation/block/stat.rst.
func parseActivity(text string) activity {
	const reads, writes, sectorsWritten, inFlight, busyMilliseconds, discards = 0, 4, 6, 8, 9, 11
	const sectorBytes = 512
	var fields [discards + 1]uint64
	for i, field := range strings.Fields(text) {
		if i < len(fields) {
			fields[i], _ = strconv.ParseUint(field, 10, 64)
		}
	}
	return activity{
		completed: fields[reads] + fields[writes] + fields[discards], inFlight: fields[inFlight],
		written: fields[sectorsWritten] * sectorBytes, busy: time.Duration(fields[busyMilliseconds]) * time.Millisecond,
	}
}
