//go:build linux

package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

var shipEntries = flag.Int("entries", 1_000_000, "how many entries BenchmarkShip's stream has")

// BenchmarkShip runs each command on a stream of 128-byte entries, and reports its rate and peak memory.
func BenchmarkShip(b *testing.B) {
	folder := b.TempDir()
	command := func(line string) *exec.Cmd {
		cmd := exec.Command(binary, strings.Fields(line)...)
		cmd.Dir, cmd.Stderr = folder, os.Stderr
		return cmd
	}
	brokertest.Must(b, command("stream create s --db source.db").Run())
	publish := command("publish s --db source.db")
	input, err := publish.StdinPipe()
	brokertest.Must(b, err)
	brokertest.Must(b, publish.Start())
	piece := bytes.Repeat(fmt.Appendf(nil, `{"sensor":"freezer-7","temp":-18.4,"note":%q}`+"\n", strings.Repeat("x", 83)), 1000)
	for range *shipEntries / 1000 {
		_, err := input.Write(piece)
		brokertest.Must(b, err)
	}
	brokertest.Must(b, input.Close())
	brokertest.Must(b, publish.Wait())
	for _, c := range [][2]string{
		{"replay", "replay source.db --stream s"}, {"export", "export source.db"}, {"export-csv", "export source.db --csv"},
		{"inspect", "inspect source.db"}, {"sql", "sql source.db SELECT*FROM`stream_entries` --csv"}, {"snapshot", "snapshot out.db --db source.db"},
		{"replay-to-file", "replay source.db --stream s --to out.db"}, {"merge", "merge source.db --db out.db"}, {"import", "import lines --db out.db"},
	} {
		b.Run(c[0], func(b *testing.B) {
			if c[0] == "import" {
				lines, err := os.Create(filepath.Join(folder, "lines"))
				brokertest.Must(b, err)
				export := command("export source.db")
				export.Stdout = lines
				brokertest.Must(b, export.Run())
				brokertest.Must(b, lines.Close())
			}
			for b.Loop() {
				brokertest.Must(b, os.RemoveAll(filepath.Join(folder, "out.db")))
				cmd := command(c[1])
				brokertest.Must(b, cmd.Run())
				if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
					b.ReportMetric(float64(usage.Maxrss)/1024, "MiB")
				}
				b.ReportMetric(float64(*shipEntries)/(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds(), "entries/CPU-s")
			}
			b.ReportMetric(float64(*shipEntries*b.N)/b.Elapsed().Seconds(), "entries/s")
		})
	}
}
