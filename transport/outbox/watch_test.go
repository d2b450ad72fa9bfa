package outbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestTheWatcherFollowsAWALThatIsMadeAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "app.db")
	changed := make(chan struct{})
	stop, err := watch(path, changed)
	if err != nil {
		t.Skipf("this system cannot watch a file: %v", err)
	}
	defer stop()
	awaitChange := func(after string) {
		t.Helper()
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatalf("no change was reported after %s", after)
		}
	}
	for range 2 {
		wal, err := os.Create(path + "-wal")
		brokertest.Must(t, err)
		awaitChange("creating the WAL")
		_, err = wal.WriteString("frame")
		brokertest.Must(t, err)
		brokertest.Must(t, wal.Close())
		awaitChange("writing to the WAL")
		brokertest.Must(t, os.Remove(path+"-wal"))
		awaitChange("deleting the WAL")
	}
}

func TestPollingIsEagerAfterAWriteAndThenSlow(t *testing.T) {
	polls := 0
	for since := time.Duration(0); since < time.Hour; polls++ {
		interval := pollInterval(since, 5*time.Second)
		if since < slowCommit && interval > eagerPoll {
			t.Errorf("%v after a write, the next poll is %v away", since, interval)
		}
		since += interval
	}
	if polls > 800 {
		t.Errorf("one write causes %d polls in an hour", polls)
	}
}
