package web

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
)

// rates computes rates from the change in the counts between two requests. So a broker that nobody monitors takes no
// samples.
type rates struct {
	mu      sync.Mutex
	samples map[sampleKey]storedSample
	began   time.Time
	swept   time.Duration // when old samples were last deleted, as a time since began
}

// sampleKey is zero for the whole broker.
type sampleKey struct{ vhost, name string }

// storedSample is a sample and its time. A zero sample is not stored, which saves memory when a broker has very many
// idle queues.
type storedSample struct {
	at time.Duration // the time since began
	// sample is nil if all its numbers are zero.
	*sample
}

type sample struct {
	counts counts
	rates  [len(counts{})]float64
}

// counts holds, in order, the messages published, delivered, redelivered and acknowledged, and then the current numbers
// of all, ready and unacknowledged messages.
type counts [7]int64

const shortestSpan, longestSpan = time.Second, 10 * time.Minute

func (r *rates) take(key sampleKey, now counts) sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.samples == nil {
		r.samples = map[sampleKey]storedSample{}
		r.began = time.Now()
	}
	at := time.Since(r.began)
	if at-r.swept > longestSpan {
		maps.DeleteFunc(r.samples, func(_ sampleKey, k storedSample) bool { return at-k.at > longestSpan })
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
		r.samples[key] = storedSample{at: at}
	} else {
		r.samples[key] = storedSample{at, new(next)}
	}
	return next
}

type rateDetails struct {
	Rate float64 `json:"rate"`
}

type messageStats struct {
	Publish           int64       `json:"publish"`
	PublishDetails    rateDetails `json:"publish_details"`
	DeliverGet        int64       `json:"deliver_get"`
	DeliverGetDetails rateDetails `json:"deliver_get_details"`
	Deliver           int64       `json:"deliver"`
	DeliverDetails    rateDetails `json:"deliver_details"`
	Redeliver         int64       `json:"redeliver"`
	RedeliverDetails  rateDetails `json:"redeliver_details"`
	Ack               int64       `json:"ack"`
	AckDetails        rateDetails `json:"ack_details"`
}

type depth struct {
	Messages        int64       `json:"messages"`
	MessagesDetails rateDetails `json:"messages_details"`
	Ready           int64       `json:"messages_ready"`
	ReadyDetails    rateDetails `json:"messages_ready_details"`
	Unacked         int64       `json:"messages_unacknowledged"`
	UnackedDetails  rateDetails `json:"messages_unacknowledged_details"`
}

func (r *rates) measure(key sampleKey, published int64, t core.Traffic, ready, unacked int64) (messageStats, depth) {
	s := r.take(key, counts{published, t.Delivered, t.Redelivered, t.Acked, ready + unacked, ready, unacked})
	// These counts fall only when a queue is deleted and created again, so a negative rate is shown as zero.
	flow := func(i int) rateDetails { return rateDetails{max(s.rates[i], 0)} }
	return messageStats{published, flow(0), t.Delivered, flow(1), t.Delivered, flow(1), t.Redelivered, flow(2), t.Acked, flow(3)},
		depth{ready + unacked, rateDetails{s.rates[4]}, ready, rateDetails{s.rates[5]}, unacked, rateDetails{s.rates[6]}}
}
