package cluster

import (
	"testing"
	"time"
)

func TestAWatchSeesWhetherItsThreadRuns(t *testing.T) {
	d := &device{}
	var w stallWatch
	w.begin(d)
	for range 10 {
		if stalled := w.sample(d); stalled != 0 {
			t.Fatalf("a thread that runs has stalled for %v", stalled)
		}
	}
	w.end()

	release, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		w.begin(d)
		defer w.end()
		<-release
	}()
	for began := time.Now(); w.sample(d) < stuckAfter; time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("a thread that waits never stalls")
		}
	}
	close(release)
	<-ended
	if stalled := w.sample(d); stalled != 0 {
		t.Errorf("an idle goroutine has stalled for %v", stalled)
	}
}

func TestADevicesStatisticsAreRead(t *testing.T) {
	got := parseActivity("   100 1 2 3   20 4 8 5   6 1500 7   3 0 0 0 9 9\n")
	if want := (activity{completed: 123, inFlight: 6, written: 4096, busy: 1500 * time.Millisecond}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
