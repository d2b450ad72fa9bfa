package core

import (
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// This file has the one rule for what a message may hold. Every message passes it before it is stored: one that is
// published, put, appended to a stream, pushed to a list or dead-lettered. A put asks for nothing more, so whatever
// one broker has stored can be merged, imported or forwarded into another with the same size limit.

const (
	// MaxHeaderBytes bounds a message's own headers, which AMQP must fit in one frame.
	MaxHeaderBytes = 128 << 10
	// maxHeaderBytesWithDeaths bounds them together with the headers that dead-lettering adds.
	maxHeaderBytesWithDeaths = 4 * MaxHeaderBytes
	// longestWait bounds a delay or a TTL, as RabbitMQ does.
	longestWait = 10 * 365 * 24 * time.Hour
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
	if err := checkHeaders(m.Headers); err != nil {
		return err
	}
	if codec.Present(m) != 0 {
		for _, p := range codec.TextProperties {
			if err := checkShort(p.Name, *p.Field(m)); err != nil {
				return err
			}
		}
	}
	if m.TTL < 0 || m.TTL > longestWait {
		return errLongWait
	}
	return checkShort("exchange", m.Exchange)
}

// checkFieldList is the part of the rule that only a publish needs. XADD builds its field list itself, and the field
// list of a put is checked when it is parsed, so checking those again would only cost time.
func checkFieldList(m *message.Message) error {
	if m.Fields && !jsonx.IsValidObject(string(m.Body)) {
		return fault.Invalid("the message is marked as a list of fields, and its body is not a JSON object")
	}
	return nil
}

var errLongWait = fault.Invalid("a TTL or a delay must be from 0 to 10 years")

func checkHeaders(headers message.Table) error {
	size, err := codec.Measure(headers)
	if err != nil || size <= MaxHeaderBytes {
		return err
	}
	limit := MaxHeaderBytes
	if own, _ := codec.Measure(slices.DeleteFunc(slices.Clone(headers), describesDeath)); own <= MaxHeaderBytes {
		limit = maxHeaderBytesWithDeaths
	}
	if size > limit {
		return fault.New(message.ErrTooLarge, "headers of %d bytes are larger than the limit of %d", size, limit)
	}
	return nil
}

func describesDeath(header message.Field) bool {
	return header.Name == "x-death" || strings.HasPrefix(header.Name, "x-first-death-") || strings.HasPrefix(header.Name, "x-last-death-")
}

func checkShort(what, text string) error {
	if len(text) > codec.MaxShortText {
		return fault.New(message.ErrTooLarge, "%s %.32q… is longer than %d bytes", what, text, codec.MaxShortText)
	}
	return nil
}
