package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

// startThrough starts a server by way of another program, and waits until it is ready.
func (s shell) startThrough(program string, args ...string) *process {
	s.Helper()
	cmd := s.command()
	cmd.Path, cmd.Args = brokertest.Program(s, program), append([]string{program}, args...)
	in, err := cmd.StdinPipe()
	brokertest.Must(s, err)
	log, err := cmd.StderrPipe()
	brokertest.Must(s, err)
	p := &process{Cmd: cmd, in: in, log: bufio.NewReader(log)}
	brokertest.Must(s, cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	s.awaitLine(p.log, "msg=ready")
	return p
}

func (s shell) awaitLine(r *bufio.Reader, text string) {
	s.Helper()
	for !strings.Contains(s.readLine(r), text) {
		continue
	}
}

// end waits for a process that must fail, and returns the rest of its log.
func (s shell) end(p *process) (log string, code int) {
	rest, _ := io.ReadAll(p.log)
	_ = p.Wait() // the exit code says it
	return string(rest), p.ProcessState.ExitCode()
}

func TestSIGHUPStopsTheServerWithALogLineUnlessUnderNohup(t *testing.T) {
	s := newShell(t)
	server := s.startThrough("env", "--default-signal=HUP", binary, "serve", "--stdio")
	brokertest.Must(t, server.Process.Signal(syscall.SIGHUP))
	if log, code := s.end(server); code != 0 || !strings.Contains(log, `msg=stopping cause="hangup`) {
		t.Errorf("it ended with %d and %s", code, log)
	}

	server = s.startThrough("nohup", binary, "serve", "--stdio")
	brokertest.Must(t, server.Process.Signal(syscall.SIGHUP))
	s.run("queue create q")
	brokertest.Must(t, server.Process.Signal(syscall.SIGTERM))
	if log, code := s.end(server); code != 0 || !strings.Contains(log, `msg=stopping cause="terminated`) {
		t.Errorf("under nohup it ended with %d and %s", code, log)
	}
}

func TestTheUnitRestartsAfterACrashAndNotAfterWrongSettings(t *testing.T) {
	s := newShell(t)
	unit, err := os.ReadFile("../../../packaging/systemd/coney.service")
	brokertest.Must(t, err)
	final := string(regexp.MustCompile(`(?m)^RestartPreventExitStatus=(.*)$`).FindSubmatch(unit)[1])
	s = s.with("NOTIFY_SOCKET=" + s.path("manager"))
	if r := s.try("", "serve", "--max-size", "some"); fmt.Sprint(r.code) != final {
		t.Errorf("wrong settings gave %+v, and the unit gives up after %s", r, final)
	}
	server := s.serve("")
	brokertest.Must(t, server.Process.Signal(syscall.SIGQUIT)) // Go's runtime ends as it does after a panic
	if _, code := s.end(server); code == 0 || fmt.Sprint(code) == final {
		t.Errorf("a crash gave %d", code)
	}
}

// shortFolder is for sockets, whose paths must be short.
func (s shell) shortFolder() string {
	s.Helper()
	folder, err := os.MkdirTemp("", "c")
	brokertest.Must(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

func TestAServerWithItsOwnTemporaryFolderTakesTheFileFromACommand(t *testing.T) {
	s := newShell(t)
	if out, err := exec.Command("unshare", "--mount", "true").CombinedOutput(); err != nil {
		t.Skipf("a mount namespace needs unshare and root: %v: %s", err, out)
	}
	s = s.with("XDG_RUNTIME_DIR=", "TMPDIR="+s.shortFolder())
	s.run("queue create q")
	s.run("publish q before")
	consumer := s.start("consume q --follow")
	s.expectLine(consumer.out, "before")
	server := s.startThrough("unshare", "--mount", "sh", "-c", `mount -t tmpfs private "$TMPDIR" && exec "$0" serve --stdio`, binary)
	s.run("publish q after")
	s.expectLine(consumer.out, "after")
	s.stop(server, syscall.SIGTERM)
}

func TestCommandsFindAServerWhoseSocketOrLockFileWasDeleted(t *testing.T) {
	s := newShell(t)
	session := s.shortFolder()
	server := s.with("XDG_RUNTIME_DIR=" + session).serve("")
	s.run("queue create q")
	if sockets, _ := filepath.Glob(session + "/*/*.sock"); len(sockets) != 1 {
		t.Fatalf("the session's folder has %v", sockets)
	}
	brokertest.Must(t, os.RemoveAll(session))
	s.run("publish q x")

	brokertest.Must(t, os.Remove(s.path("coney.db.lock")))
	for deadline := time.Now().Add(time.Minute); !strings.Contains(s.files(), ".lock"); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the lock file did not come back")
		}
	}
	s.expect("consume q", "x\n")
	s.stop(server, syscall.SIGTERM)
}

func TestAnIdleHolderNoticesThatItsFileIsGone(t *testing.T) {
	for _, holder := range []string{"serve --stdio", "consume quiet --follow"} {
		t.Run(holder, func(t *testing.T) {
			s := newShell(t)
			s.run("queue create q")
			s.run("queue create quiet")
			s.run("publish quiet first")
			p := s.start(holder)
			if holder == "serve --stdio" {
				s.awaitLine(p.log, "msg=ready")
			} else {
				s.expectLine(p.out, "first")
			}
			s.run("publish q kept")
			brokertest.Must(t, os.Remove(s.path("coney.db")))
			log, code := s.end(p)
			saved := regexp.MustCompile(`saved as (\S+):`).FindStringSubmatch(log)
			if code != 1 || saved == nil {
				t.Fatalf("it ended with %d and %s", code, log)
			}
			if want := "coney.db.lock " + filepath.Base(saved[1]); s.files() != want {
				t.Errorf("it left %s, want %s", s.files(), want)
			}
			s.expect("consume q --db "+saved[1], "kept\n")
		})
	}
}

func TestANodeWhoseWALIsDeletedSavesItsFileAndStops(t *testing.T) {
	s := newShell(t).with("CONEY_CLUSTER_SECRET=0123456789abcdef0123")
	node := s.start("serve --node a --cluster 127.0.0.1:0 --peers a=127.0.0.1:1 --line off --http off --amqp off --resp off")
	s.awaitLine(node.log, "serving as the leader")
	s.run("queue create q")
	s.run("publish q kept")
	brokertest.Must(t, os.Remove(s.path("coney.db-wal")))
	if log, code := s.end(node); code != 1 || !strings.Contains(log, "all that was confirmed is in the file") {
		t.Fatalf("it ended with %d and %s", code, log)
	}
	s.expect("replay --queue q", "kept\n")
}

func TestABackupThatWasNotThawedWarnsAndRaisesAnAlarm(t *testing.T) {
	s := newShell(t)
	s.run("queue create q --db old.db")
	s.run("snapshot coney.db --credentials --db old.db")
	server := s.start("serve --stdio")
	s.awaitLine(server.log, `level=WARN msg="the file is a frozen snapshot`)
	s.awaitLine(server.log, "msg=ready")
	s.refuses("status", 1, "the frozen alarm is raised")

	fork := s.start("serve --stdio --fork")
	s.send(fork.in, "STATUS\n")
	if status := s.readLine(fork.out); !strings.Contains(status, "frozen=true") || strings.Contains(status, "coney thaw") {
		t.Errorf("a fork is meant to be frozen, and its status is %s", status)
	}
	s.stop(fork, syscall.SIGTERM)

	s.run("thaw")
	s.run("status")
}
