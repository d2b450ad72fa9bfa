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
	// These settings affect the whole process, so the library does not make them. On a system without OFD locks or
	// fdatasync, SQLite uses its usual locks and fsync.
	_, _ = sqlite.OFDLocking(true)
	_, _ = sqlite.Fdatasync(true)
	if os.Getenv("GOGC") == "" {
		cli.TuneCollector()
	}

	// A write to a closed pipe must return an error instead of killing the process, so that the file is closed cleanly.
	signal.Ignore(syscall.SIGPIPE)
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // listening for an ignored SIGHUP would undo nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	context.AfterFunc(ctx, stop) // a second signal kills the process
	os.Exit(cli.Run(ctx, cli.TakeArgs(), os.Stdin, os.Stdout, os.Stderr))
}
