package brokertest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Mosquitto runs a Mosquitto on a free loopback port until the test ends, and returns its address. It skips the test if
// Mosquitto is not installed. The settings are lines of mosquitto.conf. Anonymous clients are let in unless a setting
// says "allow_anonymous false".
func Mosquitto(tb testing.TB, settings ...string) string {
	tb.Helper()
	program := Program(tb, "mosquitto")
	path := filepath.Join(tb.TempDir(), "mosquitto.conf")
	var log string
	for range 3 { // another process may take the port first
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		Must(tb, err)
		address := listener.Addr().String()
		_, port, _ := net.SplitHostPort(address)
		// Without "user root", a Mosquitto that root starts becomes a user who cannot read the test's files.
		config := fmt.Sprintf("user root\nset_tcp_nodelay true\nallow_anonymous true\nlistener %s 127.0.0.1\n%s\n", port, strings.Join(settings, "\n"))
		Must(tb, os.WriteFile(path, []byte(config), 0o600))
		Must(tb, listener.Close())
		var running bool
		if log, running = startMosquitto(tb, program, path); running {
			return address
		}
	}
	tb.Fatalf("mosquitto did not start:\n%s", log)
	return ""
}

// startMosquitto returns when the program listens or has ended.
func startMosquitto(tb testing.TB, program, config string) (log string, running bool) {
	tb.Helper()
	cmd := exec.Command(program, "-c", config)
	stderr, err := cmd.StderrPipe()
	Must(tb, err)
	Must(tb, cmd.Start())
	for lines := bufio.NewScanner(stderr); !running && lines.Scan(); {
		log += lines.Text() + "\n"
		running = strings.HasSuffix(lines.Text(), " running")
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(io.Discard, stderr) // a full pipe would stop the program
	}()
	tb.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		<-drained
		_ = cmd.Wait() // it was killed
	})
	return log, running
}
