package store

import (
	"testing"
	"testing/synctest"
	"time"
)

// Each is like a transaction whose first messages are given room, and whose last is refused.
func TestWhatWaitsForRoomIsRetriedAFewAtATimeWhileNothingChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openTest(t, Config{MaxBytes: SmallestMaxBytes})
		defer s.Close() //nolint:errcheck // Other tests check that.
		waiters := make([]Task, 200)
		tries := make([]int, len(waiters))
		_ = s.do(func(tx *Tx) {
			for i := range waiters {
				waiters[i].Do = func(tx *Tx) {
					if tries[i]++; tries[i] < 100 && (tx.Room(1, 1) != nil || tx.Room(1, SmallestMaxBytes) != nil) {
						tx.WhenRoomToMove(&waiters[i])
					}
				}
				tx.WhenRoom(&waiters[i])
			}
		})
		time.Sleep(10 * time.Second)
		_ = s.do(func(*Tx) {
			for i, n := range tries {
				if n < 2 || n > 10 {
					t.Errorf("waiter %d was tried %d times in 10 seconds", i, n)
				}
			}
		})
	})
}
