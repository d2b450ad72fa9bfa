package core

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// ForwardOptions are a forwarding rule's settings; broker.ForwardOptions explains them.
type ForwardOptions struct {
	Name     string          `opt:"name" help:"the rule's own name (default: the source's)"`
	As       string          `opt:"as" help:"the queue or stream on the remote broker, or for MQTT a topic or a filter (default: the source's name)"`
	Exchange string          `opt:"exchange" help:"publish to this exchange of the remote broker instead, with each message's own key"`
	From     stream.Position `opt:"from" help:"in a stream, where to start: first (the default), next, an offset, an id, a time or an age"`
	Origin   string          `opt:"origin" help:"the origin that a remote coney shows (default: the origin that the user is tied to, or this machine's name)"`
	Timeout  time.Duration   `opt:"timeout" help:"how long a silent link is trusted (default 30s)"`
	Pull     bool            `opt:"pull" help:"fetch from the remote broker; the source is then the queue, stream or exchange here that gets the messages"`
	Key      string          `opt:"key" help:"of a stream, only the entries whose routing key matches this pattern, such as alarms.#"`
	Prefix   string          `opt:"prefix" help:"put this before each routing key, or for MQTT before each topic"`
	Batch    time.Duration   `opt:"batch" help:"let a message wait this long for others to be sent with it, which saves bytes"`
	MaxRate  int64           `opt:"max-rate,size" help:"the most bytes a second on the link, such as 10kB"`
	ClientID string          `opt:"client-id" help:"for MQTT, the client id (default: the origin, a dash and the rule's name; without an origin, one that no other device has)"`
}

// These bound a rule's timeout, and give its default.
const (
	DefaultLinkTimeout  = 30 * time.Second
	ShortestLinkTimeout = 100 * time.Millisecond
)

// leastBytesInTimeout is how much a link's rate limit must let through within the timeout, so that the other side gets
// whole TLS records in time.
const leastBytesInTimeout = 4000

// The protocols that a rule can speak. Each is a URL's scheme, which gains an s for TLS.
const (
	coneyProtocol = "coney"
	amqpProtocol  = "amqp"
	mqttProtocol  = "mqtt"
)

func protocolOf(u *url.URL) string { return strings.TrimSuffix(u.Scheme, "s") }

// parseForwardURL never quotes the URL in an error, since the URL may contain a password.
func parseForwardURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || len(text) > 2048 || u.Hostname() == "" || !slices.Contains([]string{coneyProtocol, amqpProtocol, mqttProtocol}, protocolOf(u)) {
		return nil, errForwardURL
	}
	if protocolOf(u) == mqttProtocol && (u.Path != "" && u.Path != "/" || strings.Contains(text, "#")) {
		return nil, fault.Invalid("an MQTT URL has no path and no #: give a topic with the option as, or with prefix")
	} else if u.Fragment != "" {
		return nil, errForwardURL
	}
	files, _, err := certs.FromURL(u)
	for _, path := range []string{files.CA, files.Cert, files.Key} {
		if path != "" && !filepath.IsAbs(path) && !strings.HasPrefix(path, "/") {
			return nil, fault.Invalid("%q is not a full path, which a rule needs since a server reads it later", path)
		}
	}
	return u, err
}

var errForwardURL = fault.Invalid("the target is not a URL such as coney://host:5680, amqp://user:password@host:5672/vhost or mqtt://host:1883")

// ruleSettings are all that a client declares of a rule, apart from its source.
type ruleSettings struct {
	url     url.URL // with its password
	options ForwardOptions
}

func (r *ruleSettings) protocol() string { return protocolOf(&r.url) }

// consumer returns the name under which a stream stores the rule's offset.
func (r *ruleSettings) consumer() string { return "forward:" + r.options.Name }

// errKeyOnQueue refuses a filter by key for a queue, whose other messages would stay in it for ever.
func errKeyOnQueue(name string) error {
	return fault.New(message.ErrWrongType, "%q is a queue, and key is for streams: bind the queue with that pattern instead", name)
}

// farName returns the queue, the stream or the exchange on the remote broker. For MQTT it returns a topic or a topic
// filter, or "" if each message keeps its own topic.
func (r *ruleSettings) farName(source string) string {
	o := &r.options
	if r.protocol() != mqttProtocol {
		return cmp.Or(o.Exchange, o.As, source)
	}
	if o.As != "" || !o.Pull {
		return o.As
	}
	words := strings.Split(cmp.Or(o.Key, source), ".")
	for i, word := range words {
		if word == "*" {
			words[i] = "+"
		}
	}
	return route.TopicOf(strings.Join(words, "."))
}

// keyPrefix returns the prefix in the form of a routing key.
func (r *ruleSettings) keyPrefix() string {
	if r.protocol() == mqttProtocol {
		return route.KeyOf(r.options.Prefix)
	}
	return r.options.Prefix
}

// check says why a rule cannot have these settings. kind is that of its source, and may be exchangeKind.
func (r *ruleSettings) check(source string, kind Kind) error {
	o := &r.options
	timeout := cmp.Or(o.Timeout, DefaultLinkTimeout)
	switch {
	case o.As != "" && o.Exchange != "":
		return fault.Invalid("a rule takes as or exchange, not both")
	case timeout < ShortestLinkTimeout:
		return fault.Invalid("a rule's timeout must be 100ms or more")
	case o.Batch < 0 || o.MaxRate < 0:
		return fault.Invalid("a rule's batch and max-rate cannot be negative")
	case o.MaxRate > 0 && float64(o.MaxRate)*timeout.Seconds() < leastBytesInTimeout:
		return fault.Invalid("a max-rate of %d bytes a second lets less than %d bytes through in the timeout of %v: raise one of them", o.MaxRate, leastBytesInTimeout, timeout)
	case slices.ContainsFunc(strings.Split(o.Key, "."), func(word string) bool { return len(word) > 1 && strings.ContainsAny(word, "*#") }):
		return fault.Invalid("in the key %.64q, * and # must be whole words between dots, as in sensors.#", o.Key)
	case o.ClientID != "" && r.protocol() != mqttProtocol:
		return fault.Invalid("client-id is for an mqtt:// URL")
	}
	checkDirection, checkNames := r.checkPush, r.checkFarName
	if o.Pull {
		checkDirection = r.checkPull
	}
	if r.protocol() == mqttProtocol {
		checkNames = r.checkTopics
	}
	return cmp.Or(checkDirection(source, kind), codec.CheckName("rule", r.consumer()), checkNames(source),
		checkShort("origin", o.Origin), checkShort("key", o.Key), checkShort("prefix", o.Prefix), checkShort("client-id", o.ClientID))
}

func (r *ruleSettings) checkPush(source string, kind Kind) error {
	switch o := &r.options; {
	case kind == QueueKind && !startsAtFirst(o.From):
		return fault.New(message.ErrWrongType, "%q is a queue, and from is for streams", source)
	case kind == QueueKind && o.Key != "":
		return errKeyOnQueue(source)
	case o.Prefix != "" && o.Exchange == "" && r.protocol() == amqpProtocol:
		return fault.Invalid("over AMQP a message keeps its key only with exchange, so prefix needs that option")
	}
	return nil
}

func (r *ruleSettings) checkPull(string, Kind) error {
	switch o := &r.options; {
	case o.Exchange != "":
		return fault.Invalid("a rule that pulls takes no exchange: to publish to an exchange here, name it as the source")
	case o.Batch != 0:
		return fault.Invalid("batch is for a rule that pushes")
	case o.Key != "" && r.protocol() == amqpProtocol:
		return fault.Invalid("an AMQP broker cannot choose by key what is pulled: bind its queue with that pattern instead")
	}
	return nil
}

func (r *ruleSettings) checkFarName(source string) error {
	// A remote coney accepts the name of any source, so that default is checked only for AMQP.
	if far := r.farName(source); far != source || r.protocol() != coneyProtocol {
		return codec.CheckName("far side", far)
	}
	return nil
}

func (r *ruleSettings) checkTopics(source string) error {
	o, far := &r.options, route.KeyOf(r.farName(source))
	switch {
	case o.Exchange != "":
		return fault.Invalid("an MQTT broker has no exchanges: each message goes to the topic that its key stands for")
	case o.Pull && !startsAtFirst(o.From):
		return fault.Invalid("an MQTT broker has no streams, and from is for streams")
	case o.Pull && o.As != "" && o.Key != "":
		return fault.Invalid("as and key both give the topic filter to pull, so a rule takes only one of them")
	case o.Prefix != "" && !route.IsTopic(r.keyPrefix()):
		return fault.Invalid("the prefix %.64q cannot start an MQTT topic", o.Prefix)
	case !route.IsMQTTText(o.ClientID):
		return fault.Invalid("client-id must be plain UTF-8 text")
	case o.Pull:
		return route.CheckFilter(far)
	case far != "":
		return route.CheckTopic(far)
	}
	return nil
}

// keyMatcher returns a test of routing keys against a topic pattern.
func keyMatcher(pattern string) func(key string) bool {
	table := route.New[bool]("topic")
	_ = table.Add(true, pattern, nil) // a topic table takes any pattern
	return func(key string) bool { return len(table.Match(nil, key, nil)) > 0 }
}
