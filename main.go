// Command coney is a message broker in one binary and one SQLite file.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"modernc.org/sqlite"

	"github.com/coney/coney/internal/cli"
)

func main() {
	// These are settings of the process, which the library leaves alone. Where the first two are missing,
	// SQLite's own locks and fsync serve.
	_, _ = sqlite.OFDLocking(true)
	_, _ = sqlite.Fdatasync(true)
	if os.Getenv("GOGC") == "" {
		cli.TuneCollector()
	}

	// A closed pipe must be an error, not a death, so that the file is still closed cleanly.
	signal.Ignore(syscall.SIGPIPE)
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // to listen for it would undo nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(cli.Run(ctx, cli.TakeArgs(), os.Stdin, os.Stdout, os.Stderr))
}
