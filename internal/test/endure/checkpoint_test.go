package endure

import (
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// The clock stands still, so every checkpoint that may wait does. The reserve must have room for what they have left.
func TestABurstCanBeConsumedOnADiskThatAnotherProgramFillsAtOnce(t *testing.T) {
	t.Parallel()
	folder := brokertest.DiskOf(t, 300<<20)
	synctest.Test(t, func(t *testing.T) {
		const count = 17
		s := open(t, filepath.Join(folder, "coney.db"), core.Config{})
		must(t, s.DeclareQueue(t.Context(), "q", queue.Options{}))
		for range count {
			_, err := s.Publish(t.Context(), "q", message.Message{Body: make([]byte, 1<<20)})
			must(t, err)
		}
		synctest.Wait()
		defer brokertest.FillDisk(t, folder)()
		for tries, left := 0, int64(count); left > 0; tries++ {
			if tries == 10 {
				t.Fatalf("%d messages cannot be consumed", left)
			}
			for d, err := range s.Consume(t.Context(), "q", broker.ConsumeOptions{Prefetch: 1, Drain: true}) {
				if err != nil || d.Ack() != nil {
					break // a write that finds the disk full drops its batch, and frees the reserve
				}
			}
			if info, err := s.Queue(t.Context(), "q"); err == nil {
				left = info.Ready + info.Unacked
			}
		}
	})
}
