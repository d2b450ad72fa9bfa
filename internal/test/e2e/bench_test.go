//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// BenchmarkPipe sends a million lines of 128 bytes through coney publish and coney consume.
func BenchmarkPipe(b *testing.B) {
	const lines = 1_000_000
	input := filepath.Join(b.TempDir(), "input")
	file, err := os.Create(input)
	brokertest.Must(b, err)
	for range lines / 1000 { // in pieces, since a child's peak memory starts from its parent's
		_, err := file.WriteString(strings.Repeat(strings.Repeat("x", 128)+"\n", 1000))
		brokertest.Must(b, err)
	}
	brokertest.Must(b, file.Close())
	for _, kind := range []string{"queue", "stream"} {
		b.Run(kind, func(b *testing.B) {
			for b.Loop() {
				db := brokertest.Path(b)
				brokertest.Must(b, exec.Command(binary, kind, "create", "x", "--db", db).Run())
				for _, args := range [][]string{{"publish", "x"}, {"consume", "x", "--from", "first"}} {
					stdin, err := os.Open(input)
					brokertest.Must(b, err)
					cmd, began := exec.Command(binary, append(args, "--db", db)...), b.Elapsed()
					cmd.Stdin = stdin
					brokertest.Must(b, cmd.Run())
					b.ReportMetric(lines/(b.Elapsed()-began).Seconds(), args[0]+"/s")
					if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
						b.ReportMetric(float64(usage.Maxrss)/1024, args[0]+"-MiB")
					}
					brokertest.Must(b, stdin.Close())
				}
			}
		})
	}
}
