package serve

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/transport/outbox"
)

func outboxFlags() []cli.Flag {
	const category = "Outbox"
	return []cli.Flag{
		fileFlag(category, "outbox", "publish the rows of the table coney_outbox in an app's own SQLite `FILE`, which is put in WAL mode"),
		&cli.StringFlag{Name: "outbox-prune", Value: "off", Category: category,
			Usage: "also delete the published rows once in this `DURATION`; the app then needs a busy timeout and BEGIN IMMEDIATE"},
	}
}

// readOutbox reads the outbox's flags. It must be called after the cluster's flags and --idle-exit have been read.
func (s *settings) readOutbox() (options outbox.Options, err error) {
	c := s.flags
	options.SwitchToWAL = true
	switch options.PruneEvery, err = durationOrOff(c, "outbox-prune"); {
	case err != nil:
	case c.String("outbox") == "":
		if options.PruneEvery > 0 {
			err = shell.Usagef("--outbox-prune needs --outbox")
		}
	case s.cluster != nil:
		err = shell.Usagef("--outbox cannot be used in a cluster, since only the leader could move the rows")
	case s.idle != nil:
		err = shell.Usagef("--outbox cannot be used with --idle-exit, since a new row would not start the server again")
	case c.Bool("fork"):
		err = shell.Usagef("--outbox cannot be used with --fork, since the messages would be deleted with the scratch copy")
	}
	return options, err
}

// openOutbox starts the outbox, if there is one. Closing the broker stops it.
func (s *settings) openOutbox(b *broker.Broker) error {
	path := s.flags.String("outbox")
	if path == "" {
		return nil
	}
	if _, err := outbox.OpenWith(b, path, s.outbox); err != nil {
		return fmt.Errorf("--outbox: %w", err)
	}
	return nil
}
