package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/message"
)

// definitionsRetry is how often definitions that found no room are tried again.
const definitionsRetry = time.Second

// definitions is the file of --definitions. A nil definitions applies nothing.
type definitions struct {
	*rabbit.Import
	path string
	log  *slog.Logger
}

func readDefinitions(path string, log *slog.Logger) (*definitions, error) {
	if path == "" {
		return nil, nil
	}
	text, err := shell.ReadFile(path, core.DefaultMaxMessageBytes)
	if err != nil {
		return nil, shell.Usagef("--definitions: %w", err)
	}
	d := &definitions{path: path, log: log}
	if d.Import, err = rabbit.Parse(text, ""); err != nil {
		return nil, d.refusal(err)
	}
	for _, what := range d.Skipped {
		log.Warn("skipped a definition", "file", path, "what", what)
	}
	return d, nil
}

func (d *definitions) refusal(cause error) error {
	return shell.Usagef("--definitions: %s: %w", d.path, cause)
}

func (d *definitions) hasUsers() bool { return d != nil && len(d.Users) > 0 }

// apply imports the definitions. If the disk is full, a broker that has definitions already goes on with those, since
// only a running broker can empty its file. The import then follows when there is room.
func (d *definitions) apply(b *core.Broker) error {
	if d == nil {
		return nil
	}
	err := d.provision(b)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, message.ErrClosed):
		return err
	case !lacksRoom(err):
		return d.refusal(err)
	}
	if blank, _ := b.IsBlank(b.Closing()); blank { // a broker that cannot answer fails the next step of the start
		return fmt.Errorf("--definitions: %s: %w", d.path, err)
	}
	d.log.Warn("starting with the stored definitions, and applying the file when there is room", "file", d.path, "cause", err)
	_, err = b.InBackground(func(closing context.Context) { d.retry(closing, b) })
	return err
}

// lacksRoom includes a dropped batch. Any cause of that other than a full disk stops the broker.
func lacksRoom(err error) bool {
	return errors.Is(err, message.ErrNoSpace) || errors.Is(err, message.ErrOutcomeUnknown)
}

func (d *definitions) provision(b *core.Broker) error {
	err := b.Provision(b.Closing(), &d.Definitions)
	if err == nil {
		d.log.Info("applied the definitions", "file", d.path)
	}
	return err
}

func (d *definitions) retry(closing context.Context, b *core.Broker) {
	for {
		select {
		case <-closing.Done():
			return
		case <-time.After(definitionsRetry):
		}
		if b.HasRoom(closing) {
			err := d.provision(b)
			if lacksRoom(err) {
				continue
			}
			if err != nil && closing.Err() == nil {
				d.log.Error("the definitions were not applied", "file", d.path, "cause", err)
			}
			return
		}
	}
}
