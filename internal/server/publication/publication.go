// Package publication reads the options of PUBLISH, for the verbs, the HTTP API, the outbox and the command line.
package publication

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// headerPrefix starts the name of an option that gives one header.
const headerPrefix = "header."

// publishOptions describes the options of PUBLISH. For speed, Apply parses the commonest ones by hand.
type publishOptions struct {
	Exchange    string        `opt:"exchange" help:"publish to this exchange; the name is then the routing key"`
	Mandatory   bool          `opt:"mandatory" help:"fail if the exchange has nowhere to send the message"`
	Headers     message.Table `opt:"headers" help:"a header, as NAME=VALUE"`
	HeaderTypes string        `opt:"header-types" help:"an AMQP type letter for each header value, such as Sl"`

	Dedup     string         `opt:"dedup" help:"drop the message if one with this id was published lately"`
	Delay     time.Duration  `opt:"delay" help:"hold the message back for this long, such as 10m"`
	At        *string        `opt:"at" help:"hold the message back until this time, such as 2027-03-01T09:00+01:00; a past time means now"`
	Unique    *string        `opt:"unique" help:"drop the message if a job with this key waits or runs in the queue"`
	TTL       *time.Duration `opt:"ttl" help:"how long the message may wait in a queue"`
	Priority  *uint8         `opt:"priority" help:"in a queue that has priorities, higher goes first"`
	Transient bool           `opt:"transient" help:"let a classic queue drop the message at a restart"`
	Timestamp *int64         `opt:"timestamp" help:"the publisher's time, in Unix seconds"`
	Fields    bool           `opt:"fields" help:"the body is a JSON object that Redis clients see as a list of fields"`

	Producer string `opt:"producer"`
	Seq      int64  `opt:"seq"`
}

// Fields returns all the options of PUBLISH.
func Fields() []option.Field {
	fields := slices.Clone(option.Fields[publishOptions]())
	fields = append(fields, option.Field{Name: "key", Help: "store the message with this key, instead of the name of its queue or stream"})
	fields = append(fields, option.Field{Name: codec.EnvelopeName}) // it has no help, since only copying sets it
	for _, p := range codec.TextProperties {
		fields = append(fields, option.Field{Name: p.Name, Help: "the message's " + p.Name + " property"})
	}
	return fields
}

// New builds the publication of a PUBLISH command with this name, these options and this body.
func New(name string, options []option.Pair, body []byte) (p core.Publication, err error) {
	p.Message = &message.Message{Key: name, Body: body}
	if len(options) > 0 {
		err = Apply(&p, options)
	}
	return p, err
}

// Apply sets options of PUBLISH on a publication that has a message.
func Apply(p *core.Publication, pairs []option.Pair) error {
	m := p.Message
	var headers, rest []option.Pair
	for _, pair := range pairs {
		var err error
		switch name, isHeader := strings.CutPrefix(pair.Name, headerPrefix); {
		case isHeader:
			headers = append(headers, option.Pair{Name: name, Text: pair.Text, Literal: pair.Literal})
		case name == "headers":
			if !jsonx.IsValidObject(pair.Text) {
				return fault.Invalid("option headers: %.64q is not a JSON object", pair.Text)
			}
			for name, raw := range jsonx.Raw(pair.Text).Members() {
				headers = append(headers, option.PairOf(name, raw))
			}
		case name == "exchange":
			m.Exchange = pair.Text
		case name == "key":
			p.StoredKey = new(pair.Text)
		case name == "dedup":
			m.DedupID = pair.Text
		case name == "producer":
			p.Producer = pair.Text
		case name == "seq":
			if p.Seq, err = strconv.ParseInt(pair.Text, 10, 64); err != nil {
				return fault.Invalid("option seq: %.64q is not a whole number", pair.Text)
			}
		case name == codec.EnvelopeName:
			if err := codec.SetEnvelope(m, pair.Text); err != nil {
				return err
			}
		case !codec.SetText(m, name, pair.Text):
			rest = append(rest, pair)
		}
	}
	if p.StoredKey != nil && m.Exchange != "" {
		return fault.Invalid("option key is for a queue or a stream; with an exchange, the name is the key")
	}
	if p.Seq != 0 && p.Producer == "" {
		return fault.Invalid("option seq needs producer")
	}
	if len(headers)+len(rest) == 0 {
		return nil
	}
	var o publishOptions
	if err := option.Set(&o, rest...); err != nil {
		return cmp.Or(CheckNames(rest, Fields()), err) // o has only some of the options, so its error would list too few
	}
	return o.apply(p, headers)
}

func (o *publishOptions) apply(p *core.Publication, headers []option.Pair) (err error) {
	m := p.Message
	p.Mandatory, m.Delay, m.Transient, m.Fields = o.Mandatory, o.Delay, o.Transient, o.Fields
	if o.At != nil {
		if m.At, err = parseMoment(*o.At); err != nil {
			return err
		}
	}
	if o.Unique != nil {
		if m.Unique = *o.Unique; m.Unique == "" {
			return fault.Invalid("option unique: the key is empty")
		}
	}
	if o.TTL != nil {
		m.TTL = *o.TTL
		codec.MarkIfZero(m, message.TTL, m.TTL == 0)
	}
	if o.Priority != nil {
		m.Priority = *o.Priority
		codec.MarkIfZero(m, message.Priority, m.Priority == 0)
	}
	if o.Timestamp != nil {
		m.Timestamp = *o.Timestamp
		codec.MarkIfZero(m, message.Timestamp, m.Timestamp == 0)
	}
	if err := codec.CheckFields(m); err != nil { // now, since a transaction would check it only at the commit
		return err
	}
	for _, h := range headers {
		value := message.String(h.Text)
		if o.HeaderTypes == "" {
			if value, err = h.Value(); err != nil {
				return err
			}
		}
		m.Headers = append(m.Headers, message.Field{Name: h.Name, Value: value})
	}
	if o.HeaderTypes != "" {
		m.Headers, err = codec.DecodeTexts(m.Headers, o.HeaderTypes)
	}
	return err
}

// parseMoment reads the option at: a time, or Unix milliseconds. A smaller number is refused. It is more likely a
// mistake, such as seconds or an hour of the day, and it would mean now.
func parseMoment(text string) (time.Time, error) {
	const earliestMillis = 100_000_000_000 // in 1973
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil && ms >= earliestMillis {
		return time.UnixMilli(ms), nil
	}
	t, err := option.ParseTime(text)
	if err != nil {
		return t, fault.Invalid("option at: %.64q is not a time such as 2027-03-01T09:00+01:00, or Unix milliseconds", text)
	}
	return t, nil
}

// CheckNames refuses an option that is neither a header nor one of the fields.
func CheckNames(pairs []option.Pair, fields []option.Field) error {
	for _, pair := range pairs {
		isField := slices.ContainsFunc(fields, func(f option.Field) bool { return f.Name == pair.Name })
		if !isField && !strings.HasPrefix(pair.Name, headerPrefix) {
			offered := slices.DeleteFunc(slices.Clone(fields), func(f option.Field) bool { return f.Name == codec.EnvelopeName })
			return option.Unknown(pair.Name, offered)
		}
	}
	return nil
}

// IsHeaderOption reports whether an option gives headers or their types.
func IsHeaderOption(p option.Pair) bool { return strings.HasPrefix(p.Name, "header") }

// Headers returns the headers that these options give. It ignores the other options.
func Headers(pairs []option.Pair) (message.Table, error) {
	p, err := New("", slices.DeleteFunc(slices.Clone(pairs), func(p option.Pair) bool { return !IsHeaderOption(p) }), nil)
	return p.Message.Headers, err
}
