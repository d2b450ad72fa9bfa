package core

import (
	"strconv"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
)

const (
	// MaxHeaderBytes bounds a message's headers, which AMQP must fit in one frame.
	MaxHeaderBytes = 128 << 10
	// maxCopyKeys bounds CC and BCC together, since each key is routed by itself.
	maxCopyKeys = 1024
	// longestWait bounds a delay or a TTL, as RabbitMQ does.
	longestWait = 10 * 365 * 24 * time.Hour

	delayHeader = "x-delay"
)

// CheckSize refuses a body of this many bytes if it is too large. A transport calls it before it
// buffers one.
func (b *Broker) CheckSize(bytes int64) error {
	if limit := b.config.MaxMessageBytes; bytes > int64(limit) {
		return fault.New(message.ErrTooLarge, "a message of %d bytes is larger than the limit of %d", bytes, limit)
	}
	return nil
}

func checkShort(what, text string) error {
	if len(text) > codec.MaxShortText {
		return fault.New(message.ErrTooLarge, "%s %.32q… is longer than %d bytes", what, text, codec.MaxShortText)
	}
	return nil
}

func checkRouting(key string, headers message.Table) error {
	if size, err := codec.Measure(headers); err != nil {
		return err
	} else if size > MaxHeaderBytes {
		return fault.New(message.ErrTooLarge, "headers of %d bytes are larger than the limit of %d", size, MaxHeaderBytes)
	}
	return checkShort("routing key", key)
}

// CheckMessage says why a message cannot be published, so that a transport can refuse a step of a
// transaction before its commit.
func (s *Session) CheckMessage(m *message.Message) error {
	if err := s.CheckEntrance(m.Exchange); err != nil {
		return err
	}
	_, _, err := s.prepare(m)
	return err
}

// prepare checks a message that a client publishes. It returns the routing keys of CC and BCC, and
// the message after acting on the headers that are meant for the broker. That is a copy if it
// differs, so that a refused publish can be tried again.
func (s *Session) prepare(m *message.Message) (_ *message.Message, keys []string, err error) {
	if err := s.broker.CheckSize(int64(len(m.Body))); err != nil {
		return nil, nil, err
	}
	if err := checkRouting(m.Key, m.Headers); err != nil {
		return nil, nil, err
	}
	if err := s.checkProperties(m); err != nil {
		return nil, nil, err
	}
	if len(m.Headers) > 0 {
		if m, keys, err = takeCopyKeys(m); err != nil {
			return nil, nil, err
		}
		m = takeDelay(m)
	}
	if m.Exchange == "" {
		if err := s.permitKeys(m.Key, keys); err != nil {
			return nil, nil, err
		}
	}
	if m.TTL < 0 || m.TTL > longestWait || m.Delay < 0 || m.Delay > longestWait {
		return nil, nil, fault.Invalid("a TTL or a delay must be from 0 to 10 years")
	}
	return m, keys, nil
}

func (s *Session) checkProperties(m *message.Message) error {
	if codec.Present(m) != 0 {
		for _, p := range codec.TextProperties {
			if err := checkShort(p.Name, *p.Field(m)); err != nil {
				return err
			}
		}
		if user := s.User(); m.UserID != "" && user != "" && m.UserID != user && !s.hasTag(impersonatorTag) {
			return fault.Invalid("user-id is %q, but the user who logged in is %q", m.UserID, user)
		}
	}
	return checkShort("deduplication id", m.DedupID)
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
		m.Delay = time.Duration(min(ms, float64(longestWait.Milliseconds()+1))) * time.Millisecond
		m.Headers = m.Headers.With(delayHeader, message.Int(-m.Delay.Milliseconds()))
	}
	return m
}
