package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

func (s shell) expectProgram(want, program string, args ...string) {
	s.Helper()
	brokertest.Must(s, os.Symlink(binary, s.path("coney")))
	cmd := exec.CommandContext(s.Context(), brokertest.Program(s.T, program), args...)
	cmd.Dir, cmd.Env = s.folder, s.command().Env
	cmd.Env = append(cmd.Env, "PATH="+s.folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != want {
		s.Errorf("%v gave %v and\n%s\nwant\n%s", args, err, got, want)
	}
}

func (s shell) inRepository(name string) string {
	s.Helper()
	path, err := filepath.Abs(filepath.Join("../../..", name))
	brokertest.Must(s, err)
	return path
}

func TestTheEdgeExample(t *testing.T) {
	s := newShell(t)
	brokertest.Program(t, "mosquitto_pub")
	brokertest.Program(t, "mosquitto_sub")
	hub, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.Must(t, err)
	mqtt, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.Must(t, err)
	brokertest.Must(t, errors.Join(hub.Close(), mqtt.Close()))
	_, mqttPort, _ := net.SplitHostPort(mqtt.Addr().String())
	s.with("HUB="+hub.Addr().String(), "MQTT_PORT="+mqttPort, "CONEY_DB=gateway.db").expectProgram(`origin  origin_offset  routing_key     temp
gw-1    0              sensors.hall    21.5
gw-1    1              sensors.hall    21.7
gw-1    2              sensors.boiler  92.4
cmd/gw-1/valve close
`, "sh", s.inRepository("examples/edge/run.sh"))
}

func TestTheReplayExample(t *testing.T) {
	s := newShell(t)
	s.expectProgram(`the fault was at 2026-03-14 08:14:27
{"bar":2.23,"state":"ok","driver":{"id":17}}
{"bar":2.57,"state":"ok","driver":{"id":17}}
{"bar":3.13,"state":"ok","driver":{"id":17}}
{"bar":3.61,"state":"ok","driver":{"id":17}}
{"bar":4.25,"state":"ok","driver":{"id":17}}
{"bar":5.19,"state":"FAULT overpressure","driver":{"id":17}}
replayed 12 messages
`, "sh", s.inRepository("examples/replay/run.sh"))
}

// buildGoPhotoApp builds the example as a module of its own, so that it cannot lean on anything internal.
func (s shell) buildGoPhotoApp() (app shell) {
	s.Helper()
	const module = "github.com/coney/coney"
	s.write("main.go", s.read(s.inRepository("examples/desktop/main.go")))
	s.write("go.sum", s.read(s.inRepository("go.sum")))
	s.write("go.mod", strings.Replace(s.read(s.inRepository("go.mod")), module, "app", 1)+
		fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, s.inRepository(".")))
	s.expectProgram("", "go", "build", "-ldflags=-s -w", "-o", "app.exe", ".")
	app = s
	app.program = s.path("app.exe")
	return app
}

func (s shell) column(database, query string) (values []string) {
	s.Helper()
	db := s.database(database + "?_pragma=busy_timeout(10000)")
	brokertest.Must(s, errors.Join(db.Select(&values, query), db.Close()))
	return values
}

// Each run is given some folders, and is killed at a random point: while it starts, adds photos or works on them. A
// stream records every message that reaches the broker.
func TestTheDesktopExampleInGoSurvivesKills(t *testing.T) {
	const runs, foldersEach, photosEach = 12, 6, 5
	s := newShell(t)
	app := s.buildGoPhotoApp()
	s.run("stream create enqueued --record --db jobs.db")
	addFolder := func(folder string, last string) {
		brokertest.Must(t, os.Mkdir(s.path(folder), 0o755))
		for n := range photosEach - 1 {
			s.write(fmt.Sprintf("%s/%d.jpg", folder, n), fmt.Sprint(folder, n))
		}
		s.write(filepath.Join(folder, last), folder)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for run := range runs {
		var folders []string
		for n := range foldersEach {
			folders = append(folders, fmt.Sprintf("run%d-%d", run, n))
			// The table refuses the last file of every third folder, and the jobs before it are rolled back.
			addFolder(folders[n], []string{"last.jpg", "last.txt", "last.jpg"}[n%3])
		}
		p := app.start(strings.Join(folders, " "))
		for range random.IntN(3) * random.IntN(8) {
			s.readLine(p.out)
		}
		time.Sleep(time.Duration(random.Int64N(int64(10 * time.Millisecond))))
		s.kill(p)
	}

	addFolder("final", "last.jpg")
	s.write("final/last.jpg", "")
	p := app.start("final")
	for line := ""; !strings.Contains(line, "backed up final"); {
		line = s.readLine(p.out)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		left := s.column("photos.db", `SELECT path FROM photos WHERE backup IS NULL AND path != 'final/last.jpg'`)
		queues := s.column("jobs.db", `SELECT queue FROM queue_messages WHERE queue != 'upkeep'`)
		if len(left) == 0 && slices.Equal(queues, []string{"failed"}) {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the photos %q were never backed up, and messages are left in %q", left, queues)
		}
	}
	s.stop(p, os.Interrupt)

	saved := s.column("photos.db", `SELECT path FROM photos ORDER BY rowid`)
	enqueued := s.column("jobs.db", `SELECT body FROM stream_entries WHERE routing_key = 'backups' ORDER BY offset`)
	if !slices.Equal(saved, enqueued) || len(saved) <= photosEach {
		t.Errorf("the app saved\n%q\nand enqueued\n%q", saved, enqueued)
	}
	failed := s.column("jobs.db", `SELECT headers ->> 'x-coney-error' FROM queue_messages WHERE queue = 'failed'`)
	if !slices.Equal(failed, []string{"final/last.jpg is empty"}) {
		t.Errorf("the dead letters say %q", failed)
	}
	if schedules := s.column("jobs.db", `SELECT name FROM schedules`); !slices.Equal(schedules, []string{"nightly"}) {
		t.Errorf("the schedules are %q", schedules)
	}
}
