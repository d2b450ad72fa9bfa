package conn

import "sync/atomic"

// Meter counts the bytes that some connections have received and sent, without those that TLS adds.
type Meter struct{ Received, Sent atomic.Int64 }

func (m *Meter) countReceived(bytes int) {
	if m != nil {
		m.Received.Add(int64(bytes))
	}
}

func (m *Meter) countSent(chunks []chunk) {
	if m == nil {
		return
	}
	for _, c := range chunks {
		m.Sent.Add(int64(len(c.bytes)))
	}
}
