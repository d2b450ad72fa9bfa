package core

import (
	"cmp"
	"strconv"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
)

const (
	// maxCopyKeys bounds CC and BCC together, since each key is routed by itself.
	maxCopyKeys = 1024
	delayHeader = "x-delay"
)

// checkRouting checks a routing key and headers that a client gives, in a binding or a subscription.
func checkRouting(key string, headers message.Table) error {
	return cmp.Or(checkHeaders(headers), checkShort("routing key", key))
}

// CheckMessage says why a message cannot be published, so that a transport can refuse a step of a
// transaction before its commit.
func (s *Session) CheckMessage(m *message.Message) error {
	if err := s.CheckPublishExchange(m.Exchange); err != nil {
		return err
	}
	if err := checkPublished(m); err != nil {
		return err
	}
	_, _, err := s.prepare(m)
	return err
}

// prepare checks a message that is about to be routed, and acts on the headers that are meant for the broker.
// It returns the routing keys of CC and BCC, and the message to store. It never changes m, so that a refused
// publish can be tried again.
func (s *Session) prepare(m *message.Message) (_ *message.Message, keys []string, err error) {
	if err := s.checkFromClient(m); err != nil {
		return nil, nil, err
	}
	if m, keys, err = applyOptions(m); err != nil {
		return nil, nil, err
	}
	if m.Exchange == "" {
		err = s.permitKeys(m.Key, keys)
	} else {
		err = s.permitPublishedTopics(m, keys)
	}
	if err != nil {
		return nil, nil, err
	}
	return m, keys, nil
}

// applyOptions is the part of prepare that is the same for every session.
func applyOptions(m *message.Message) (_ *message.Message, keys []string, err error) {
	if m, keys, err = applyHeaders(m); err != nil {
		return nil, nil, err
	}
	if m.Delay < 0 || m.Delay > LongestWait {
		return nil, nil, errLongWait
	}
	if m.Delay > 0 && !m.At.IsZero() {
		return nil, nil, fault.Invalid("a message can wait for a delay or until a time, but not both")
	}
	m, err = applyUniqueKey(m)
	return m, keys, err
}

// CheckPublishable says why no broker would accept m from a publisher, or returns nil. It needs no loop.
func CheckPublishable(m *message.Message) error {
	if err := cmp.Or(checkPublished(m), CheckStorable(m), checkShort("deduplication id", m.DedupID)); err != nil {
		return err
	}
	_, _, err := applyOptions(m)
	return err
}

// checkFromClient checks that a message can be stored, and that the session's user may send it.
func (s *Session) checkFromClient(m *message.Message) error {
	if err := s.broker.checkStorable(m); err != nil {
		return err
	}
	if m.UserID != "" {
		if err := s.checkUserID(m.UserID); err != nil {
			return err
		}
	}
	return checkShort("deduplication id", m.DedupID)
}

// applyHeaders acts on CC, BCC and x-delay. It returns a copy of m if that changes the message.
func applyHeaders(m *message.Message) (_ *message.Message, keys []string, err error) {
	if len(m.Headers) == 0 {
		return m, nil, nil
	}
	if m, keys, err = takeCopyKeys(m); err != nil {
		return nil, nil, err
	}
	return takeDelay(m), keys, nil
}

// takeCopyKeys returns m without its BCC header, and the keys of CC and BCC.
func takeCopyKeys(m *message.Message) (_ *message.Message, keys []string, err error) {
	for _, header := range []string{"CC", "BCC"} {
		if v, ok := m.Headers.Get(header); ok && v.Kind() != message.KindArray {
			return m, nil, fault.Invalid("header %s must be a list of routing keys", header)
		}
		keys = append(keys, route.CopyKeys(m, header)...)
	}
	if len(keys) > maxCopyKeys {
		return m, nil, fault.New(message.ErrTooLarge, "CC and BCC have %d keys, and the limit is %d", len(keys), maxCopyKeys)
	}
	if _, blind := m.Headers.Get("BCC"); blind {
		m = new(*m)
		m.Headers = m.Headers.Without("BCC")
	}
	return m, keys, nil
}

// takeDelay turns x-delay into Delay. It negates the header, as RabbitMQ's plugin does, so that a
// consumer which publishes the message again does not delay it again.
func takeDelay(m *message.Message) *message.Message {
	v, ok := m.Headers.Get(delayHeader)
	if !ok {
		return m
	}
	if ms, err := strconv.ParseFloat(v.String(), 64); err == nil && ms >= 1 {
		m = new(*m)
		m.Delay = time.Duration(min(ms, float64(LongestWait.Milliseconds()+1))) * time.Millisecond
		m.Headers = m.Headers.With(delayHeader, message.Int(-m.Delay.Milliseconds()))
	}
	return m
}
