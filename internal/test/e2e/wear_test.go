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
	for _, shape := range []string{"stream", "publish", "queue"} {
		for _, flag := range []string{"--sync=always", "--gather=1s", "--sync=30s"} {
			b.Run(shape+"/"+flag[2:], func(b *testing.B) { measureWear(b, shape, flag) })
		}
	}
}

const wearReadings = 2400

// measureWear sends readings over the line protocol to a stream or a queue, or with coney publish to a stream.
func measureWear(b *testing.B, shape, flag string) {
	b.Helper()
	folder, kind := b.TempDir(), strings.Replace(shape, "publish", "stream", 1)
	hub, db := launch(b, filepath.Join(folder, "hub.db"), ""), filepath.Join(folder, "device.db")
	coney := func(command string) *exec.Cmd {
		return exec.CommandContext(b.Context(), binary, append(strings.Fields(command), "--db", db)...)
	}
	brokertest.Must(b, errors.Join(coney(kind+" create temps").Run(), coney("forward add temps coney://"+hub.address).Run()))
	device := launch(b, db, "", flag)
	before := bytesWrittenBy(b, device.cmd.Process.Pid)
	if shape == "publish" {
		publish := coney("publish temps")
		input, err := publish.StdinPipe()
		brokertest.Must(b, errors.Join(err, publish.Start()))
		writeReadings(input, "")
		brokertest.Must(b, errors.Join(input.Close(), publish.Wait()))
	} else {
		go writeReadings(device.conn, "PUBLISH temps :")
		for range wearReadings {
			if reply, err := device.replies.ReadString('\n'); !strings.HasPrefix(reply, "OK") {
				b.Fatalf("got %q: %v", reply, err)
			}
		}
	}
	_, err := io.WriteString(hub.conn, "CONSUME temps from=first auto-ack=true\n")
	brokertest.Must(b, err)
	for range wearReadings + 1 {
		if reply, err := hub.replies.ReadString('\n'); err != nil || strings.HasPrefix(reply, "ERR") {
			b.Fatalf("the hub says %q: %v", reply, err)
		}
	}
	brokertest.Must(b, errors.Join(device.conn.Close(), device.cmd.Process.Signal(syscall.SIGTERM)))
	// The counters of a process that has exited can be read until it is reaped.
	brokertest.Must(b, unix.Waitid(unix.P_PID, device.cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	b.ReportMetric(float64(bytesWrittenBy(b, device.cmd.Process.Pid)-before)/wearReadings, "written-B/msg")
	b.ReportMetric(0, "ns/op")
	brokertest.Must(b, errors.Join(device.cmd.Wait(), hub.conn.Close(), hub.cmd.Process.Signal(syscall.SIGTERM), hub.cmd.Wait()))
}

// writeReadings writes 20 lines a second. If that fails, so does the wait for their confirms.
func writeReadings(to io.Writer, prefix string) {
	began := time.Now()
	for n := range wearReadings {
		time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / 20)))
		_, _ = fmt.Fprintf(to, "%s{\"sensor\":\"pump-%d\",\"temp\":%.2f,\"n\":%07d}\n", prefix, n%8, 20+float64(n%500)/100, n)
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
