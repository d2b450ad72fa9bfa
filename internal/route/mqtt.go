package route

import (
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
)

// This file has MQTT's topics and topic filters. Apart from KeyOf, the functions take them in the form of routing keys.

// MaxTopicBytes is the longest MQTT topic or filter.
const MaxTopicBytes = math.MaxUint16

// KeyOf returns the routing key of an MQTT topic or filter. It swaps '/' and '.' both ways, so nothing is lost.
func KeyOf(topic string) string {
	key := append(make([]byte, 0, 128), topic...) // a topic of the usual length is changed on the stack
	for i, c := range key {
		switch c {
		case '/':
			key[i] = '.'
		case '.':
			key[i] = '/'
		}
	}
	return string(key)
}

// TopicOf is the reverse of KeyOf.
func TopicOf(key string) string { return KeyOf(key) }

// IsTopic reports whether an MQTT client can be sent a message with this routing key.
func IsTopic(key string) bool {
	return key != "" && strings.IndexByte(key, '+') < 0 && strings.IndexByte(key, '#') < 0 && IsMQTTText(key)
}

// IsMQTTText reports whether every MQTT client accepts text as a string. A client may disconnect if it gets a control
// character or a Unicode noncharacter.
func IsMQTTText(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' {
			return len(text) <= MaxTopicBytes && utf8.ValidString(text[i:]) && !strings.ContainsFunc(text[i:], isUnwantedInMQTT)
		}
	}
	return len(text) <= MaxTopicBytes
}

func isUnwantedInMQTT(r rune) bool {
	return unicode.IsControl(r) || 0xfdd0 <= r && r <= 0xfdef || r&0xfffe == 0xfffe
}

// CheckTopic is IsTopic, but returns the reason.
func CheckTopic(key string) error {
	if IsTopic(key) {
		return nil
	}
	return fault.Invalid("%.64q is not an MQTT topic, which is 1 to %d bytes of text without + or #", TopicOf(key), MaxTopicBytes)
}

// CheckFilter says why a filter is not valid, or returns nil.
func CheckFilter(filter string) error {
	if filter == "" || !IsMQTTText(filter) {
		return fault.Invalid("%.64q is not a topic filter, which is 1 to %d bytes of text", TopicOf(filter), MaxTopicBytes)
	}
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, ".")
		if level == "#" && more || len(level) > 1 && strings.ContainsAny(level, "+#") {
			return fault.Invalid("in the topic filter %.64q, + must be a whole level, and # the whole last level", TopicOf(filter))
		}
	}
	return nil
}

// NewFilters returns an empty table that matches by MQTT's rules. Its keys are filters that have passed CheckFilter.
func NewFilters[B comparable]() Table[B] { return &topic[B]{oneWord: "+", hidesDollar: true} }

// FilterMatches reports whether one valid filter matches a topic, as a table from NewFilters would.
func FilterMatches(filter, key string) bool {
	if strings.HasPrefix(key, "$") && (filter[0] == '+' || filter[0] == '#') {
		return false
	}
	for filter != "#" {
		wanted, filterRest, filterGoesOn := strings.Cut(filter, ".")
		level, keyRest, keyGoesOn := strings.Cut(key, ".")
		if wanted != "+" && wanted != level {
			return false
		}
		if !filterGoesOn || !keyGoesOn {
			return filterGoesOn == keyGoesOn || filterRest == "#"
		}
		filter, key = filterRest, keyRest
	}
	return true
}

// FilterRange returns bounds for the topics that a valid filter matches. In byte order, each is at least low and below high.
func FilterRange(filter string) (low, high string) {
	switch wildcard := strings.IndexAny(filter, "+#"); wildcard {
	case -1:
		return filter, filter + "\x01"
	case 0:
		return "", "\xff"
	default:
		literal := filter[:wildcard-1]
		return literal, literal + "/" // '/' is the byte after '.'
	}
}
