//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/coney/coney/internal/test/brokertest"
)

// BenchmarkWear counts the bytes that a device writes to its disk for each reading, while it forwards 20 readings a
// second to a hub. The count is that of coney bench. It includes the shutdown, so that every reading is both committed
// and checkpointed. The temporary folder must be on a disk, and not in memory.
func BenchmarkWear(b *testing.B) {
	const readings, interval = 2400, 50 * time.Millisecond
	for _, flag := range []string{"--sync=always", "--gather=1s", "--sync=30s"} {
		b.Run(flag[2:], func(b *testing.B) {
			folder := b.TempDir()
			hub, db := launch(b, filepath.Join(folder, "hub.db"), ""), filepath.Join(folder, "device.db")
			for _, command := range []string{"stream create temps", "forward add temps coney://" + hub.address} {
				brokertest.Must(b, exec.CommandContext(b.Context(), binary, append(strings.Fields(command), "--db", db)...).Run())
			}
			device := launch(b, db, "", flag)
			before := bytesWrittenBy(b, device.cmd.Process.Pid)
			go func() {
				began := time.Now()
				for n := range readings {
					time.Sleep(time.Until(began.Add(time.Duration(n) * interval)))
					// If this fails, so does the read below.
					_, _ = fmt.Fprintf(device.conn, "PUBLISH temps :{\"sensor\":\"pump-%d\",\"temp\":%.2f,\"n\":%07d}\n", n%8, 20+float64(n%500)/100, n)
				}
			}()
			for range readings {
				if reply, err := device.replies.ReadString('\n'); !strings.HasPrefix(reply, "OK") {
					b.Fatalf("got %q: %v", reply, err)
				}
			}
			_, err := io.WriteString(hub.conn, "CONSUME temps from=first auto-ack=true\n")
			brokertest.Must(b, err)
			for range readings + 1 {
				if reply, err := hub.replies.ReadString('\n'); err != nil || strings.HasPrefix(reply, "ERR") {
					b.Fatalf("the hub says %q: %v", reply, err)
				}
			}
			brokertest.Must(b, errors.Join(device.conn.Close(), device.cmd.Process.Signal(syscall.SIGTERM)))
			// The counters of a process that has exited can be read until it is reaped.
			brokertest.Must(b, unix.Waitid(unix.P_PID, device.cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
			b.ReportMetric(float64(bytesWrittenBy(b, device.cmd.Process.Pid)-before)/readings, "written-B/msg")
			b.ReportMetric(0, "ns/op")
			brokertest.Must(b, errors.Join(device.cmd.Wait(), hub.conn.Close(), hub.cmd.Process.Signal(syscall.SIGTERM), hub.cmd.Wait()))
		})
	}
}

func bytesWrittenBy(b *testing.B, pid int) (n int64) {
	b.Helper()
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	brokertest.Must(b, err)
	_, rest, _ := strings.Cut(string(counters), "\nwrite_bytes:")
	_, err = fmt.Sscan(rest, &n)
	brokertest.Must(b, err)
	return n
}
