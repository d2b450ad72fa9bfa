package queue

import (
	"strings"
	"time"

	"github.com/coney/coney/message"
)

// Failure is what a consumer says about an attempt that has failed. A nil *Failure says nothing.
type Failure struct {
	// Error stays with the message if it becomes a dead letter.
	Error string
	// Delay, unless it is nil, replaces the retry delay.
	Delay *time.Duration
}

// The text of a failure is in memory for as long as its message is tracked. So it is cut at maxErrorBytes, and it is
// dropped while maxWaitingErrors dead letters and retries wait in the queue's own rows.
const (
	maxErrorBytes    = 1024
	maxWaitingErrors = 25_000
)

func (q *Queue) countFailure(s *status, f *Failure) {
	s.countAttempt()
	if f != nil && f.Error != "" && q.DeadLetters()+q.retries.len() < maxWaitingErrors {
		cut := f.Error[:min(len(f.Error), maxErrorBytes)]
		s.lastError = strings.Clone(strings.ToValidUTF8(cut, "?")) // a copy, so that the rest of a long text is freed
	}
}

// withError returns m with the text of its last failure as a header, if there is such a text.
func (s *status) withError(m *message.Message) *message.Message {
	if s.lastError == "" {
		return m
	}
	failed := *m
	failed.Headers = m.Headers.With(message.ErrorHeader, message.String(s.lastError))
	return &failed
}
