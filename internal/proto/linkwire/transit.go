package linkwire

import "time"

// driftRatio bounds how much faster one machine's clock runs than another's: by one part in this many.
const driftRatio = 2000

// transitMeter tells how long a record has been on its way, without a wall clock on either side. It takes the quickest
// clock record so far to have arrived at once, so it errs on the short side.
type transitMeter struct {
	// began is when the sender's clock was zero, by this machine's clock. noted is when it was last worked out.
	began, noted time.Time
	sent         time.Duration // the sender's clock in its last clock record
}

func (t *transitMeter) noteClock(sent time.Duration) {
	now := time.Now()
	began := now.Add(-sent)
	if earlier := t.began.Add(now.Sub(t.noted) / driftRatio); !t.noted.IsZero() && earlier.Before(began) {
		began = earlier
	}
	t.began, t.noted, t.sent = began, now, sent
}

// sinceClock returns how long ago the last clock record was sent.
func (t *transitMeter) sinceClock() time.Duration {
	if t.noted.IsZero() {
		return 0
	}
	return time.Since(t.began.Add(t.sent))
}
