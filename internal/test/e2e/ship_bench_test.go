//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"errors"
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
		{"snapshot-zst", "snapshot out.zst --force --db source.db"}, {"snapshot-redact", "snapshot out.db --db source.db --redact note --key s"},
		{"snapshot-url", "snapshot out.zst --force --url"}, {"inspect-zst", "inspect out.zst"}, {"export-where", "export source.db --where json->>'temp'<0"},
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
				if c[0] == "snapshot-url" {
					cmd = fetchFromServer(b, command("serve --stdio --db source.db --line 127.0.0.1:0"), cmd)
				} else {
					brokertest.Must(b, cmd.Run())
				}
				if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
					b.ReportMetric(float64(usage.Maxrss)/1024, "MiB")
				}
				b.ReportMetric(float64(*shipEntries)/(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds(), "entries/CPU-s")
			}
			b.ReportMetric(float64(*shipEntries*b.N)/b.Elapsed().Seconds(), "entries/s")
		})
	}
}

// fetchFromServer starts a server, and runs a command with the server's URL as its last argument. It reports the command's
// peak memory, and returns the server, which has exited, since the server does the work.
func fetchFromServer(b *testing.B, server, client *exec.Cmd) *exec.Cmd {
	b.Helper()
	server.Stderr = nil
	input, err := server.StdinPipe()
	brokertest.Must(b, err)
	log, err := server.StderrPipe()
	brokertest.Must(b, err)
	brokertest.Must(b, server.Start())
	for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "msg=ready"); {
		if found := listening.FindStringSubmatch(lines.Text()); found != nil && found[1] == "line" {
			client.Args = append(client.Args, "coney://"+found[2])
		}
	}
	brokertest.Must(b, errors.Join(client.Run(), input.Close(), server.Wait()))
	if usage, ok := client.ProcessState.SysUsage().(*syscall.Rusage); ok {
		b.ReportMetric(float64(usage.Maxrss)/1024, "client-MiB")
	}
	return server
}
