// Command coney is a message broker in one binary and one SQLite file.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"modernc.org/sqlite"

	"github.com/coney/coney/internal/cli"
)

func main() {
	// Both are settings of the process, which the library leaves alone. Where they are missing,
	// SQLite's own locks and fsync serve.
	_, _ = sqlite.OFDLocking(true)
	_, _ = sqlite.Fdatasync(true)

	// A closed pipe must be an error, not a death, so that the file is still closed cleanly.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal kills

	// With so little live data the collector would run all the time. This raises the heap size from
	// which it starts, and takes no memory itself, since it is never touched.
	ballast := make([]byte, 8<<20)
	code := cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	runtime.KeepAlive(ballast)
	os.Exit(code)
}
