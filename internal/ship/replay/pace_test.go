package replay

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestPacingAcrossClocksAndRounds(t *testing.T) {
	const today, year2099 = 1_800_000_000, 4_070_000_000
	for name, c := range map[string]struct {
		seconds []int64
		want    string
	}{
		"a clock that is set":       {[]int64{41, 43, today, today + 4}, "[0s 2s 2s 6s 8s 10s 10s 14s]"},
		"one wrong time":            {[]int64{today, year2099, today + 3, today + 6}, "[0s 0s 3s 6s 8s 8s 11s 14s]"},
		"two devices, one in 1970":  {[]int64{today, 7, today + 3, 10, today + 5, 12}, "[0s 0s 3s 3s 5s 5s 6s 6s 9s 9s 11s 11s]"},
		"a message that comes late": {[]int64{today, today + 4, today + 1}, "[0s 4s 4s 6s 10s 10s]"},
		"one message":               {[]int64{today}, "[0s 1s]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := pacer{Options: &Options{Speed: 1}}
			var got []time.Duration
			for range 2 {
				for _, second := range c.seconds {
					got = append(got, time.Until(p.dueAt(second*1000)))
				}
				p.nextRound()
			}
			if fmt.Sprint(got) != c.want {
				t.Errorf("%s: got %v, want %s", name, got, c.want)
			}
		})
	}
}
