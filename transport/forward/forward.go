// Package forward carries out a broker's forwarding rules. docs/forwarding.md describes them.
//
//   - A rule's position moves only when the remote broker has confirmed.
//   - If a link is cut or goes silent, the rule reconnects with exponential backoff.
//   - Between two coneys, the receiver drops duplicates, so each message is stored once.
//   - A pulled message is acknowledged to the remote broker only after it is stored here.
package forward

import (
	"context"
	"errors"
	"sync"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
)

// Run pushes and pulls messages by the broker's rules, including rules that are added later. It returns nil once the broker is
// closed.
func Run(b *broker.Broker) error {
	coreBroker := core.Of(b)
	leave, err := coreBroker.Enter()
	if err == nil {
		defer leave()
		// StartForwarding writes nothing to the file, so it has taken effect even if its batch was dropped.
		err = coreBroker.StartForwarding(context.Background())
		if err == nil || errors.Is(err, message.ErrOutcomeUnknown) {
			err = supervise(coreBroker)
		}
	}
	if errors.Is(err, message.ErrClosed) {
		return nil
	}
	return err
}

// supervise keeps one goroutine for each rule.
func supervise(coreBroker *core.Broker) error {
	stops := map[core.Rule]func(){}
	defer func() {
		for _, stop := range stops {
			stop()
		}
	}()
	for {
		rules, changed, err := coreBroker.Rules()
		if errors.Is(err, message.ErrOutcomeUnknown) { // the call was in a batch that was dropped, so ask again
			continue
		} else if err != nil {
			return err
		}
		wanted := map[core.Rule]bool{}
		for _, rule := range rules {
			wanted[rule] = true
		}
		for rule, stop := range stops {
			if !wanted[rule] {
				stop()
				delete(stops, rule)
			}
		}
		for _, rule := range rules {
			if stops[rule] == nil {
				stops[rule] = start(coreBroker, rule)
			}
		}
		select {
		case <-changed:
		case <-coreBroker.Closing().Done():
			return nil
		}
	}
}

func start(coreBroker *core.Broker, rule core.Rule) (stop func()) {
	ctx, cancel := context.WithCancel(coreBroker.Closing())
	var worker sync.WaitGroup
	worker.Go(func() { newRunner(coreBroker, rule).run(ctx) })
	return func() {
		cancel()
		worker.Wait()
	}
}
