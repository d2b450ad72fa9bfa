package snapshot_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

func TestDownloadsAreKeptForAnHourAndFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var workers sync.WaitGroup
		t.Cleanup(workers.Wait)
		all := &snapshot.Downloads{Path: brokertest.Path(t), Go: func(work func(context.Context)) error {
			workers.Go(func() { work(t.Context()) })
			return nil
		}}
		brokertest.OpenAt(t, all.Path, broker.Options{})
		start := func(name string) *snapshot.Download {
			d, err := all.Start(name, snapshot.Options{Zstd: true})
			must(t, err)
			if isReady, err := d.Await(t.Context()); !isReady || err != nil {
				t.Fatalf("%s: %v, %v", name, isReady, err)
			}
			return d
		}
		first, second := start("first"), start("second")
		if _, err := all.Start("third", snapshot.Options{}); !errors.Is(err, message.ErrLimit) || start("first") != first {
			t.Errorf("a third download gave %v, or the first was made again", err)
		}
		_, err := second.ReadAt(make([]byte, second.Bytes), 0)
		must(t, err)
		if start("third"); all.Find("second") != nil || all.Find("first") != first {
			t.Error("the third download did not replace the one that was sent to its end")
		}
		time.Sleep(59 * time.Minute)
		_, err = first.ReadAt(make([]byte, 1), 0)
		must(t, err)
		time.Sleep(59 * time.Minute)
		if all.Find("first") != first || all.Find("third") != nil {
			t.Error("a download that is used must stay, and one that is not must go")
		}
		time.Sleep(2 * time.Minute)
		if _, err := first.ReadAt(make([]byte, 1), 0); err == nil || all.Find("first") != nil {
			t.Error("the first download was kept for more than an hour")
		}
	})
}
