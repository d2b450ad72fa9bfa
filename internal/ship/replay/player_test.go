package replay_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/replay"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

var must = brokertest.Must

// recorded returns two streams, which take turns at 0, 10, 20, 30 and 3630 seconds.
func recorded(t *testing.T) []replay.Part {
	t.Helper()
	path := brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{})
	for n, pause := range []int{0, 10, 10, 10, 3600} {
		time.Sleep(time.Duration(pause) * time.Second)
		name := "ab"[n%2 : n%2+1]
		must(t, b.DeclareStream(t.Context(), name, stream.Options{}))
		_, err := b.Publish(t.Context(), name, message.Message{})
		must(t, err)
	}
	f, err := reader.Open(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	all, err := f.Destinations(t.Context())
	must(t, err)
	return []replay.Part{{File: f, From: &all[0], Range: reader.All}, {File: f, From: &all[1], Range: reader.All}}
}

func TestTiming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parts := recorded(t)
		for want, options := range map[string]replay.Options{
			"[0s 0s 0s 0s 0s]":         {},
			"[0s 10s 20s 30s 1h0m30s]": {Speed: 1},
			"[0s 1s 2s 3s 6m3s]":       {Speed: 10},
			"[0s 20s 40s 1m0s 2m0s]":   {Speed: 0.5, MaxPause: time.Minute},
		} {
			p, err := replay.NewPlayer(t.Context(), parts, options)
			must(t, err)
			var got []time.Duration
			start := time.Now()
			must(t, p.Play(t.Context(), func(entries []reader.Entry) (int, error) {
				for range entries {
					got = append(got, time.Since(start))
				}
				time.Sleep(300 * time.Millisecond) // a slow sink must not make the rest late
				return len(entries), nil
			}))
			if fmt.Sprint(got) != want {
				t.Errorf("%+v: got %v, want %s", options, got, want)
			}
		}
	})
}

func TestGoesOnFromWhatWasNotConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parts := recorded(t)
		p, err := replay.NewPlayer(t.Context(), parts, replay.Options{})
		must(t, err)
		cut := errors.New("cut")
		err = p.Play(t.Context(), func([]reader.Entry) (int, error) { return 3, cut })
		if !errors.Is(err, cut) || p.Played != 3 || p.Next(parts[0].From) != 2 || p.Next(parts[1].From) != 1 {
			t.Errorf("%v after %d", err, p.Played)
		}
		var got string
		must(t, p.Play(t.Context(), func(entries []reader.Entry) (int, error) {
			got += fmt.Sprint(entries[0].From.Name, entries[0].Offset)
			return 1, nil
		}))
		if got != "b1a2" {
			t.Error(got)
		}
	})
}
