package resp_test

import (
	"fmt"
	"runtime"
	"testing"
)

// On one thread both commands have arrived before either is read, which is the worst case. Go's
// scheduler promises no order, so a few may still be swapped.
func TestASubscriptionThatIsSentFirstUsuallyGetsThePublish(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	s := start(t)
	subscriber, publisher := s.dial(), s.dial()
	const tries = 200
	missed := 0
	for i := range tries {
		subscriber.send(fmt.Sprint("SUBSCRIBE c", i))
		heard := publisher.do(fmt.Sprint("PUBLISH c", i, " x")).text == "1"
		subscriber.expect("[subscribe …")
		if heard {
			subscriber.expect("[message …")
		} else {
			missed++
		}
	}
	if missed > tries/4 {
		t.Errorf("%d of %d messages reached no one", missed, tries)
	}
}
