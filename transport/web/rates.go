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
	samples map[sampleKey]kept
	began   time.Time
	swept   time.Duration // after began
}

// sampleKey is zero for the whole broker.
type sampleKey struct{ vhost, name string }

// kept is a sample as it is remembered. Most queues of a broker with very many are idle, and take little memory.
type kept struct {
	at time.Duration // after began
	// sample is nil if all of it is zero.
	*sample
}

type sample struct {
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
		r.samples = map[sampleKey]kept{}
		r.began = time.Now()
	}
	at := time.Since(r.began)
	if at-r.swept > longestSpan {
		maps.DeleteFunc(r.samples, func(_ sampleKey, k kept) bool { return at-k.at > longestSpan })
		r.swept = at
	}
	var last sample
	before, seen := r.samples[key]
	if before.sample != nil {
		last = *before.sample
	}
	span := at - before.at
	if seen && span < shortestSpan {
		last.counts = now
		return last
	}
	next := sample{counts: now}
	for i := 0; seen && i < len(now); i++ {
		next.rates[i] = math.Round(10*float64(now[i]-last.counts[i])/span.Seconds()) / 10
	}
	if next == (sample{}) {
		r.samples[key] = kept{at: at}
	} else {
		r.samples[key] = kept{at, new(next)}
	}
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
