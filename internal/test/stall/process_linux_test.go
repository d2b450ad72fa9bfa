package stall

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const processIsVisible = true

// process is the server's process id. Its figures are zero once it has exited.
type process int

// cpu returns the processor time that all its threads have used.
func (p process) cpu() time.Duration {
	clock := ^int32(p)<<3 | 2 // as clock_getcpuclockid makes it
	var used unix.Timespec
	_ = unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano())
}

func (p process) resetPeak() {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p), []byte("5"), 0) // otherwise the peak covers the preparation too
}

func (p process) peakBytes() (bytes int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(peak, &bytes)
	return bytes << 10
}
