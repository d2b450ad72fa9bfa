package amqp10

import (
	"encoding/binary"
	"strconv"

	"github.com/coney/coney/message"
)

// This file converts a dead letter's history, which is the header x-death in AMQP 0-9-1 and the annotation x-opt-deaths
// in AMQP 1.0.

const deathHeader = "x-death"

// addDeaths appends the header for an annotation that is a list or an array of maps.
func (d *decoder) addDeaths(headers message.Table, annotation item) message.Table {
	var deaths []message.Value
	for _, it := range d.elements(annotation) {
		if it.code != codeMap {
			return headers
		}
		const depthOfFields = 3
		fields := d.table(it, depthOfFields)
		var death message.Table
		if ttl, ok := fields.Get("ttl"); ok {
			death = append(death, message.Field{Name: "original-expiration", Value: message.String(ttl.String())})
		}
		for _, name := range [...]struct{ inHeader, inAnnotation string }{
			{"count", "count"}, {"reason", "reason"}, {"queue", "queue"}, {"time", "first-time"},
			{"exchange", "exchange"}, {"routing-keys", "routing-keys"},
		} {
			if v, ok := fields.Get(name.inAnnotation); ok {
				death = append(death, message.Field{Name: name.inHeader, Value: v})
			}
		}
		deaths = append(deaths, message.Nested(death))
	}
	if deaths == nil {
		return headers
	}
	return append(headers, message.Field{Name: deathHeader, Value: message.Array(deaths...)})
}

// deathsOf returns the tables in the header x-death, or nil if that is not an array of tables.
func deathsOf(headers message.Table) (deaths []message.Table) {
	header, _ := headers.Get(deathHeader)
	values, _ := header.Array()
	for _, v := range values {
		death, ok := v.Table()
		if !ok {
			return nil
		}
		deaths = append(deaths, death)
	}
	return deaths
}

// appendDeaths appends the annotation's value. It has lists where RabbitMQ has arrays, because not every client can read
// an array of maps.
func appendDeaths(b []byte, deaths []message.Table) []byte {
	b, list := beginCompound(b, codeList)
	for i, death := range deaths {
		b = appendDeath(list.field(b, i), death)
	}
	return list.end(b)
}

func appendDeath(b []byte, death message.Table) []byte {
	b, entries := beginCompound(b, codeMap)
	for _, f := range withoutRepeats(death) {
		switch f.Name {
		case "queue", "exchange", "routing-keys":
			b = appendValue(entries.key(b, codeSymbol, f.Name), f.Value)
		case "reason":
			b = appendText(entries.key(b, codeSymbol, f.Name), codeSymbol, f.Value.String())
		case "count":
			count, _ := f.Value.Int()
			b = binary.BigEndian.AppendUint64(append(entries.key(b, codeSymbol, f.Name), codeUlong), uint64(count))
		case "time":
			b = appendValue(entries.key(b, codeSymbol, "first-time"), f.Value)
			b = appendValue(entries.key(b, codeSymbol, "last-time"), f.Value)
		case "original-expiration":
			if ms, err := strconv.ParseUint(f.Value.String(), 10, 32); err == nil {
				b = appendUint(entries.key(b, codeSymbol, "ttl"), uint32(ms))
			}
		}
	}
	return entries.end(b)
}
