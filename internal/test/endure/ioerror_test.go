package endure

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

var errDisk = errors.New("input/output error")

// failOnce makes one operation fail, after a countdown that the test sets. It counts the changes that follow.
func (d *disk) failOnce(kind string, cause error) (countdown, later *atomic.Int64) {
	countdown, later = new(atomic.Int64), new(atomic.Int64)
	var failed atomic.Bool
	d.before = func(operation string) error {
		if failed.Load() && operation != "read" {
			later.Add(1)
		} else if operation == kind && countdown.Add(-1) == 0 {
			failed.Store(true)
			return cause
		}
		return nil
	}
	return countdown, later
}

func TestAfterAnIOErrorNothingMoreIsConfirmedOrWritten(t *testing.T) {
	t.Parallel()
	for kind, moments := range map[string][]int64{"sync": {1, 5, 11, 17, 23, 40}, "write": {1, 2, 200, 402, 700}} {
		for i, moment := range moments {
			if testing.Short() && i%3 != 1 {
				continue
			}
			t.Run(fmt.Sprint(kind, moment), func(t *testing.T) {
				d := newDisk(nil)
				countdown, later := d.failOnce(kind, errDisk)
				s := serve(t, brokertest.Path(t), d.config(t))
				w := newWorkload(s)
				countdown.Store(moment)
				w.run(1000)
				<-s.Failed()
				if _, err := s.Publish(t.Context(), "app", message.Message{}); !errors.Is(err, message.ErrClosed) || !strings.Contains(err.Error(), "I/O error") {
					t.Errorf("a later publish: %v", err)
				}
				s.dial(s.line).expect("I/O error")
				s.awaitLog("stopped writing")
				if later.Load() > 0 {
					t.Errorf("%d writes and syncs followed the error", later.Load())
				}
				told, killed := w.ledger(), d.cached()
				must(t, told.audit(t, killed.save(t)))
				must(t, told.audit(t, d.cut(rand.New(rand.NewPCG(uint64(moment), 4))).save(t)))
				s.hangUp()
				if err := s.Close(); err == nil || !strings.Contains(err.Error(), "I/O error") {
					t.Errorf("close: %v", err)
				}
				must(t, told.audit(t, d.cut(rand.New(rand.NewPCG(uint64(moment), 6))).save(t)))
			})
		}
	}
}

func TestEachProtocolSaysThatTheOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	for _, places := range []string{"line", "ws", "xadd", "fan fanned", "tx1 tx2", "app", "mqtt amq.mqtt.away"} {
		t.Run(places, func(t *testing.T) {
			d := newDisk(nil)
			countdown, _ := d.failOnce("sync", errDisk)
			for _, one := range newWorkload(serve(t, brokertest.Path(t), d.config(t))).writers {
				if one.places == places {
					countdown.Store(1)
					if err := one.step(0); err == nil || !strings.Contains(err.Error(), "may or may not have been stored") {
						t.Errorf("the client heard: %v", err)
					}
				}
			}
		})
	}
}

// After a failed sync, Linux keeps showing pages that it will never write. A broker that restarts without a reboot sees
// the failed commit, and must not assume that the commit is on the disk.
func TestARestartAfterAFailedSyncDoesNotRelyOnUnwrittenPages(t *testing.T) {
	t.Parallel()
	for moment := int64(0); moment < 30; moment += int64(sampling()) {
		t.Run(fmt.Sprint(moment), func(t *testing.T) {
			d, path := newDisk(nil), brokertest.Path(t)
			countdown, _ := d.failOnce("sync", errDisk)
			options := d.config(t)
			s := open(t, path, options)
			must(t, s.DeclareStream(t.Context(), "s", stream.Options{}))
			countdown.Store(moment + 1)
			next := 0
			publish := func() error {
				_, err := s.PublishBatch(t.Context(), "s", []message.Message{{Body: []byte(body(next)), DedupID: fmt.Sprint(next)}})
				if err == nil {
					next++
				}
				return err
			}
			for err := error(nil); err == nil; {
				err = publish()
			}
			_ = s.Close()
			s = open(t, path, options)
			must(t, errors.Join(publish(), publish()))
			must(t, ledger{confirmed: map[string]int{"s": next}}.audit(t, d.cut(rand.New(rand.NewPCG(1, 5))).save(t)))
		})
	}
}

func TestAWriteThatFindsTheDiskFullCostsOnlyItsBatch(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	countdown, _ := d.failOnce("write", vfs.ErrFull)
	s := serve(t, brokertest.Path(t), d.config(t))
	c := s.dial(s.line).ask("QUEUE q", "OK").ask("PUBLISH q :kept", "OK")
	c.ask("PING", "OK") // a checkpoint may follow the last reply, and must not get the failure
	countdown.Store(1)
	c.ask("PUBLISH q :dropped", "ERR outcome-unknown")
	s.dial(s.line).ask("PUBLISH q :next", "OK").ask("GET q", ":kept").ask("GET q", ":next")
	must(t, s.Close())
}

func TestAnIOErrorAtTheStartIsAnError(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"read", "write", "sync"} {
		d := newDisk(nil)
		countdown, _ := d.failOnce(kind, errDisk)
		countdown.Store(1)
		config := d.config(t)
		config.Path = brokertest.Path(t)
		if _, err := broker.OpenConfig(config); err == nil || !strings.Contains(err.Error(), "I/O error") {
			t.Errorf("a failed %s: %v", kind, err)
		}
	}
}
