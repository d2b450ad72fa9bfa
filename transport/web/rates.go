package web

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
)

// rates turns counts into rates between one request and the next, so that an unwatched broker samples nothing.
type rates struct {
	mu      sync.Mutex
	samples map[sampleKey]sample
	swept   time.Time
}

// sampleKey is zero for the whole broker.
type sampleKey struct{ vhost, name string }

type sample struct {
	at     time.Time
	counts counts
	rates  [len(counts{})]float64
}

// counts are published, delivered, redelivered and acknowledged messages, then all, ready and unacknowledged ones.
type counts [7]int64

const shortestSpan, longestSpan = time.Second, 10 * time.Minute

func (r *rates) take(key sampleKey, now counts) sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.samples == nil {
		r.samples = map[sampleKey]sample{}
	}
	if time.Since(r.swept) > longestSpan {
		maps.DeleteFunc(r.samples, func(_ sampleKey, s sample) bool { return time.Since(s.at) > longestSpan })
		r.swept = time.Now()
	}
	last, seen := r.samples[key]
	span := time.Since(last.at)
	if seen && span < shortestSpan {
		last.counts = now
		return last
	}
	next := sample{at: time.Now(), counts: now}
	for i := 0; seen && i < len(now); i++ {
		next.rates[i] = math.Round(10*float64(now[i]-last.counts[i])/span.Seconds()) / 10
	}
	r.samples[key] = next
	return next
}

type details struct {
	Rate float64 `json:"rate"`
}

type messageStats struct {
	Publish           int64   `json:"publish"`
	PublishDetails    details `json:"publish_details"`
	DeliverGet        int64   `json:"deliver_get"`
	DeliverGetDetails details `json:"deliver_get_details"`
	Deliver           int64   `json:"deliver"`
	DeliverDetails    details `json:"deliver_details"`
	Redeliver         int64   `json:"redeliver"`
	RedeliverDetails  details `json:"redeliver_details"`
	Ack               int64   `json:"ack"`
	AckDetails        details `json:"ack_details"`
}

type depth struct {
	Messages        int64   `json:"messages"`
	MessagesDetails details `json:"messages_details"`
	Ready           int64   `json:"messages_ready"`
	ReadyDetails    details `json:"messages_ready_details"`
	Unacked         int64   `json:"messages_unacknowledged"`
	UnackedDetails  details `json:"messages_unacknowledged_details"`
}

func (r *rates) measure(key sampleKey, published int64, t core.Traffic, ready, unacked int64) (messageStats, depth) {
	s := r.take(key, counts{published, t.Delivered, t.Redelivered, t.Acked, ready + unacked, ready, unacked})
	// A count falls only when its queue has been made anew.
	flow := func(i int) details { return details{max(s.rates[i], 0)} }
	return messageStats{published, flow(0), t.Delivered, flow(1), t.Delivered, flow(1), t.Redelivered, flow(2), t.Acked, flow(3)},
		depth{ready + unacked, details{s.rates[4]}, ready, details{s.rates[5]}, unacked, details{s.rates[6]}}
}
