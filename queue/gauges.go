package queue

// Unacked returns how many messages are with consumers.
func (q *Queue) Unacked() int64 { return q.unacked }

// Delayed returns how many messages wait for a delay or a retry.
func (q *Queue) Delayed() int64 { return q.host.Scheduled() + q.retries.len() }

// Bytes returns the size of the bodies that are ready.
func (q *Queue) Bytes() int64 { return q.readyBytes }

// StandsBy reports whether c waits for its turn in a single-active queue.
func (q *Queue) StandsBy(c *Consumer) bool { return q.active != nil && q.active != c }
