package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

const uploads = "uploaded a.jpg\nuploaded b.jpg\nclosed\nuploaded c.jpg\nclosed\n"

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
	s.expectProgram(`the fault was at 2026-03-14 08:27:41
{"temp":-17.7}
{"temp":-17.6}
{"temp":-18.0}
{"temp":-17.9}
{"temp":-17.8}
{"temp":-17.7}
{"temp":-17.6}
{"temp":-18.0}
{"temp":-17.9}
{"temp":-17.8}
replayed 20 messages
`, "sh", s.inRepository("examples/replay/run.sh"))
}

func TestTheDesktopExampleInNode(t *testing.T) {
	s := newShell(t)
	s.expectProgram(uploads, "node", s.inRepository("examples/desktop/child.mjs"))
}

// As a module of its own, it cannot lean on anything internal.
func TestTheDesktopExampleInGo(t *testing.T) {
	s := newShell(t)
	const module = "github.com/coney/coney"
	s.write("main.go", s.read(s.inRepository("examples/desktop/main.go")))
	s.write("go.sum", s.read(s.inRepository("go.sum")))
	s.write("go.mod", strings.Replace(s.read(s.inRepository("go.mod")), module, "app", 1)+
		fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, s.inRepository(".")))
	s.expectProgram(uploads, "go", "run", ".")
}
