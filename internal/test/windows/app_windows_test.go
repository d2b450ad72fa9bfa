package windows

import (
	"bufio"
	"bytes"
	"database/sql"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/coney/coney/internal/portable"
)

// app is a desktop app, with its files in a folder whose name needs care in a URI.
type app struct {
	*testing.T
	binary, folder string
}

func newApp(t *testing.T) app {
	t.Helper()
	a := app{T: t, binary: os.Getenv("TEST_CONEY_EXE")}
	if a.binary == "" {
		t.Skip("TEST_CONEY_EXE must name the binary to test")
	}
	t.Parallel()
	var err error
	a.folder, err = os.MkdirTemp("", "Zoë's photos #1 %41 ") // t.TempDir cannot remove its folder under Wine
	a.must(err)
	t.Cleanup(func() { a.must(portable.RemoveAll(a.folder)) })
	return a
}

func (a app) must(errs ...error) {
	a.Helper()
	if err := errors.Join(errs...); err != nil {
		a.Fatal(err)
	}
}

func (a app) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(a.Context(), a.binary, strings.Fields(line)...)
	cmd.Dir = a.folder
	return cmd
}

// expect runs a command, and checks its exit code and a part of its output. A command that succeeds must log nothing.
func (a app) expect(line string, code int, part string) {
	a.Helper()
	var out, log bytes.Buffer
	cmd := a.command(line)
	cmd.Stdout, cmd.Stderr = &out, &log
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(out.String()+log.String(), part) || code == 0 && log.Len() > 0 {
		a.Errorf("coney %s: %v, with %q and the log %q; want exit %d with %q", line, err, &out, &log, code, part)
	}
}

// child is a coney that the app talks to on its standard input and output.
type child struct {
	app
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func (a app) start(line string) child {
	a.Helper()
	cmd := a.command(line)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	cmd.Stderr = a.Output()
	a.must(inErr, outErr, cmd.Start())
	a.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return child{a, cmd, in, bufio.NewReader(out)}
}

// hear returns the next line, which must have this start.
func (c child) hear(start string) string {
	c.Helper()
	line, err := c.out.ReadString('\n')
	if err != nil || !strings.HasPrefix(line, start) {
		c.Fatalf("got %q, %v; want %q", line, err, start)
	}
	return strings.TrimSuffix(line, "\n")
}

func (c child) say(command string) {
	c.Helper()
	_, err := io.WriteString(c.in, command+"\r\n")
	c.must(err)
	c.hear("OK")
}

// takeJob checks the next job's body, and returns its tag.
func (c child) takeJob(body string) string {
	c.Helper()
	line := c.hear("MSG ")
	if !strings.HasSuffix(line, " :"+body) {
		c.Fatalf("got %q, want the job %q", line, body)
	}
	return strings.Fields(line)[2]
}

func (c child) kill() {
	c.Helper()
	c.must(c.cmd.Process.Kill())
	_ = c.cmd.Wait() // it was killed
}

// savePhoto saves a row and enqueues its job in one transaction, which end commits or rolls back.
func (a app) savePhoto(db *sql.DB, name string, end func(*sql.Tx) error) {
	a.Helper()
	tx, err := db.BeginTx(a.Context(), nil)
	a.must(err)
	_, rowErr := tx.ExecContext(a.Context(), `INSERT INTO photo VALUES (?)`, name)
	_, jobErr := tx.ExecContext(a.Context(), `INSERT INTO coney_outbox (name, body) VALUES ('jobs', ?)`, name)
	a.must(rowErr, jobErr, end(tx))
}

func TestJobsFromTheOutboxSurviveAKill(t *testing.T) {
	a := newApp(t)
	const serve = "serve --stdio --outbox app.db"
	c := a.start(serve)
	c.say("QUEUE jobs")
	c.say("CONSUME jobs prefetch=1")
	db, err := sql.Open("sqlite", filepath.Join(a.folder, "app.db"))
	a.must(err)
	defer db.Close() //nolint:errcheck // Its commits have been checked.
	_, err = db.ExecContext(t.Context(), `CREATE TABLE photo (name TEXT)`)
	a.must(err)

	a.savePhoto(db, "done.jpg", (*sql.Tx).Commit)
	c.say("ACK " + c.takeJob("done.jpg"))
	a.savePhoto(db, "rolled-back.jpg", (*sql.Tx).Rollback)
	a.savePhoto(db, "running.jpg", (*sql.Tx).Commit)
	c.takeJob("running.jpg")
	a.savePhoto(db, "waiting.jpg", (*sql.Tx).Commit)
	c.kill()
	a.savePhoto(db, "meanwhile.jpg", (*sql.Tx).Commit)

	c = a.start(serve)
	c.say("CONSUME jobs prefetch=1")
	for _, name := range []string{"running.jpg", "waiting.jpg", "meanwhile.jpg"} {
		c.say("ACK " + c.takeJob(name))
	}
	a.savePhoto(db, "last.jpg", (*sql.Tx).Commit)
	c.say("ACK " + c.takeJob("last.jpg"))

	a.must(c.in.Close(), c.cmd.Wait())
	a.expect("check", 0, "is sound, with 0 messages")
	if _, err := os.Stat(filepath.Join(a.folder, "coney.db-wal")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after a clean stop, the -wal gave %v", err)
	}
}

func TestCommandsBesideAServer(t *testing.T) {
	a := newApp(t)
	c := a.start("serve --stdio")
	c.say("QUEUE jobs")
	c.say("PUBLISH jobs :one")
	a.expect("serve --stdio --db CONEY.DB", 1, "is held by the server")
	if listener, err := net.Listen("unix", filepath.Join(a.folder, "s")); portable.IsMissingSocketType(err) {
		a.expect("queue list", 1, "a command cannot reach it, since this system has no Unix sockets")
	} else {
		a.must(err, listener.Close())
		a.expect("queue list", 0, "jobs")
	}
	a.expect("snapshot copy.db", 0, "wrote copy.db")
	a.expect("snapshot copy.db --force", 0, "wrote copy.db")

	// Without its -shm, a crashed file is read from a temporary copy.
	c.kill()
	a.must(os.Remove(filepath.Join(a.folder, "coney.db-shm")))
	a.expect("recover recovered.db", 0, "with 1 message")
	a.expect("consume jobs", 0, "one\n")
}

func TestAWorkerAndAClosedPipe(t *testing.T) {
	a := newApp(t)
	a.expect("queue create jobs", 0, "")
	a.expect("publish jobs one --key cat.jpg", 0, "")

	r, w, err := os.Pipe()
	a.must(err, r.Close())
	consume := a.command("consume jobs")
	consume.Stdout = w
	if err := consume.Run(); consume.ProcessState.ExitCode() != 141 {
		t.Errorf("writing to a closed pipe gave %v", err)
	}
	a.must(w.Close())

	a.expect("work jobs --drain -- cmd /c echo %CONEY_KEY%", 0, "cat.jpg")
	a.expect("check", 0, "with 0 messages")
}
