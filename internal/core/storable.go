package core

import (
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// This file has the one rule for what a message may hold. Every message that a client publishes, puts, appends to a
// stream or pushes to a list must pass the rule, and a dead letter is shortened to pass it. A put makes no further
// demands on a message. So whatever one broker has stored can be merged, imported or forwarded into another with the
// same size limit.

const (
	// MaxHeaderBytes limits the headers that a publisher gives, which AMQP must fit in one frame.
	MaxHeaderBytes = codec.MaxHeaderBytes
	// maxKeyAndHeaderBytes limits a stored message's key and headers together, including the headers that
	// dead-lettering adds. Escaping turns one byte into at most seven, so the key and headers always fit in the 1 MiB
	// head of a PUT command.
	maxKeyAndHeaderBytes = 140 << 10
	// envelopeShare is how many bytes of an envelope count as one byte of headers. In base64, five take less than seven.
	envelopeShare = 5
	// LongestWait bounds a delay or a TTL, as RabbitMQ does.
	LongestWait = 10 * 365 * 24 * time.Hour
)

// checkStorable says why this broker cannot store a message, or returns nil.
func (b *Broker) checkStorable(m *message.Message) error {
	if err := b.CheckSize(int64(len(m.Body))); err != nil {
		return err
	}
	return CheckStorable(m)
}

// CheckSize refuses a body of this many bytes if it is too large. A transport calls it before it buffers a body.
func (b *Broker) CheckSize(bytes int64) error {
	if limit := b.config.MaxMessageBytes; bytes > int64(limit) {
		return fault.New(message.ErrTooLarge, "a message of %d bytes is larger than the limit of %d", bytes, limit)
	}
	return nil
}

// CheckStorable is the part of the rule that is the same in every broker, which is all but the body's size.
// It needs no loop.
func CheckStorable(m *message.Message) error {
	// The key may be the name of a Redis key, which can be longer than a key that a client publishes with.
	if err := CheckKeyName("key", m.Key); err != nil {
		return err
	}
	if err := checkStoredHeaders(m); err != nil {
		return err
	}
	if err := codec.CheckEnvelope(m.Envelope); err != nil {
		return err
	}
	if codec.Present(m) != 0 {
		for _, p := range codec.TextProperties {
			if err := checkShort(p.Name, *p.Field(m)); err != nil {
				return err
			}
		}
	}
	if m.TTL < 0 || m.TTL > LongestWait {
		return errLongWait
	}
	return checkShort("exchange", m.Exchange)
}

// checkPublished is the part of the rule that only a publish needs. The routing key must be short, except on amq.topic,
// where it may be an MQTT topic. The headers must leave room for those that dead-lettering adds. A field list is checked
// only here, because XADD builds a valid list itself, and a put's list is checked when it is parsed.
func checkPublished(m *message.Message) error {
	if err := codec.CheckFields(m); err != nil {
		return err
	}
	isLongTopic := len(m.Key) > codec.MaxShortText && len(m.Key) <= route.MaxTopicBytes && m.Exchange == topicExchange
	if !isLongTopic {
		return checkRouting(m.Key, m.Headers)
	}
	size, err := codec.Measure(m.Headers)
	if len(m.Key)+size > MaxHeaderBytes {
		return fault.New(message.ErrTooLarge, "a topic and headers of %d bytes together are larger than the limit of %d", len(m.Key)+size, MaxHeaderBytes)
	}
	return err
}

var errLongWait = fault.Invalid("a TTL or a delay must be from 0 to 10 years")

// checkHeaders checks the headers of a publish or a binding, or the arguments of a declaration.
func checkHeaders(headers message.Table) error {
	size, err := codec.Measure(headers)
	if size > MaxHeaderBytes {
		return fault.New(message.ErrTooLarge, "headers of %d bytes are larger than the limit of %d", size, MaxHeaderBytes)
	}
	return err
}

// checkStoredHeaders is checkHeaders with room for the headers that dead-lettering adds. It also bounds the envelope.
func checkStoredHeaders(m *message.Message) error {
	size, err := codec.Measure(m.Headers)
	if err == nil && size > MaxHeaderBytes {
		err = checkHeaders(slices.DeleteFunc(slices.Clone(m.Headers), describesDeath))
	}
	if err == nil && len(m.Key)+size > maxKeyAndHeaderBytes {
		err = fault.New(message.ErrTooLarge, "a key and headers of %d bytes together are larger than the limit of %d", len(m.Key)+size, maxKeyAndHeaderBytes)
	}
	if err == nil && len(m.Key)+size+len(m.Envelope)/envelopeShare > maxKeyAndHeaderBytes {
		err = fault.New(message.ErrTooLarge, "AMQP 1.0 sections of %d bytes besides the body are too large for a message with %d bytes of key and headers",
			len(m.Envelope), len(m.Key)+size)
	}
	return err
}

func describesDeath(header message.Field) bool {
	return header.Name == "x-death" || header.Name == message.ErrorHeader ||
		strings.HasPrefix(header.Name, "x-first-death-") || strings.HasPrefix(header.Name, "x-last-death-")
}

// fitDeadLetter shortens the history in a dead letter's x-death header if that has grown too large. A letter that is
// too large even then is stored anyway, since the message has been confirmed.
func fitDeadLetter(tx *store.Tx, letter queue.Letter) {
	if checkStoredHeaders(letter.Message) != nil {
		letter.ShortenHistory(tx)
	}
}

func checkShort(what, text string) error {
	if len(text) > codec.MaxShortText {
		return fault.New(message.ErrTooLarge, "%s %.32q… is longer than %d bytes", what, text, codec.MaxShortText)
	}
	return nil
}
