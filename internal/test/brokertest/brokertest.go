// Package brokertest gives tests a real broker on a real file, and real listeners on loopback.
package brokertest

import (
	"net"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
)

// Path returns the name of a file that does not exist yet, and is removed after the test.
func Path(tb testing.TB) string {
	tb.Helper()
	return filepath.Join(tb.TempDir(), "coney.db")
}

// Open opens a broker on a new file.
func Open(tb testing.TB) *broker.Broker {
	tb.Helper()
	return OpenAt(tb, Path(tb), broker.Options{})
}

// OpenAt opens a broker on path, and closes it after the test unless the test has closed it.
func OpenAt(tb testing.TB, path string, options broker.Options) *broker.Broker {
	tb.Helper()
	b, err := broker.OpenWith(path, options)
	Must(tb, err)
	return closeAfterTest(tb, b)
}

// OpenConfig is like OpenAt, but also takes the settings that an app cannot choose, such as the clock.
func OpenConfig(tb testing.TB, path string, config core.Config) *broker.Broker {
	tb.Helper()
	config.Path = path
	b, err := broker.OpenConfig(config)
	Must(tb, err)
	return closeAfterTest(tb, b)
}

func closeAfterTest(tb testing.TB, b *broker.Broker) *broker.Broker {
	tb.Helper()
	tb.Cleanup(func() {
		if err := b.Close(); err != nil {
			tb.Errorf("close: %v", err)
		}
	})
	return b
}

// Serve runs a transport on a free loopback port until the test ends, and returns its address.
func Serve(tb testing.TB, serve func(net.Listener) error) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(tb, err)
	done := make(chan error, 1)
	go func() { done <- serve(listener) }()
	tb.Cleanup(func() {
		_ = listener.Close() // the broker may have closed it
		if err := <-done; err != nil {
			tb.Errorf("serve: %v", err)
		}
	})
	return listener.Addr().String()
}

// Must ends the test on an error.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Program returns the path of another program, or skips the test if it is not installed.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		tb.Skipf("%s is not installed", name)
	}
	return path
}
