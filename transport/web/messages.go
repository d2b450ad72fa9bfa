package web

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var messageRoutes = []endpoint{
	{"POST /api/exchanges/{vhost}/{name}/publish", (*request).publish},
	{"POST /api/queues/{vhost}/{name}/get", (*request).get},
	{"POST /api/publish/{name}", (*request).publishRaw},
	{"POST /api/publish/{vhost}/{name}", (*request).publishRaw},
	{"GET /api/queues/{vhost}/{name}/messages", verb("BROWSE")},
	{"POST /api/queues/{vhost}/{name}/redrive", verb("REDRIVE")},
	{"GET /api/snapshot", (*request).snapshot},
	{"GET /api/export", (*request).export},
}

// envelope is a message in the JSON format of RabbitMQ's management API.
type envelope struct {
	RoutingKey string       `json:"routing_key"`
	Properties rabbit.Table `json:"properties"`
	Payload    *string      `json:"payload"`
	Encoding   string       `json:"payload_encoding"`
}

func (e envelope) message() (*message.Message, error) {
	m, err := rabbit.MessageWith(e.Properties)
	m.Key = e.RoutingKey
	switch {
	case err != nil:
	case e.Payload == nil:
		err = fault.Invalid("the payload is missing; POST /api/publish/NAME takes a body as it is")
	case e.Encoding == "base64":
		if m.Body, err = base64.StdEncoding.DecodeString(*e.Payload); err != nil {
			err = fault.Invalid("the payload is not base64")
		}
	case e.Encoding == "string" || e.Encoding == "":
		m.Body = []byte(*e.Payload)
	default:
		err = fault.Invalid("payload_encoding %.64q is not string or base64", e.Encoding)
	}
	return m, err
}

func (r *request) publish() error {
	return r.withBody(2*r.coreBroker.Config().MaxMessageBytes+maxSettingsBytes, func(body []byte) error {
		e, err := rabbit.Decode[envelope](body)
		if err != nil {
			return err
		}
		m, err := e.message()
		if err != nil {
			return err
		}
		m.Exchange = exchangeNamed(r.path["name"])
		receipt, err := fetch(r, func(tx *store.Tx, s *core.Session) (core.Receipt, error) {
			return s.Publish(tx, core.Publication{Message: m, Lenient: true})
		})
		return show(r, map[string]bool{"routed": receipt.Routed}, cmp.Or(err, receipt.Refused))
	})
}

type getOptions struct {
	// Count and Truncate may be JSON numbers or strings.
	Count    json.Number `json:"count"`
	Truncate json.Number `json:"truncate"`
	AckMode  string      `json:"ackmode"`
	Encoding string      `json:"encoding"`
}

// ackModes maps each mode to its outcome. ack_requeue_true has none: its messages return to the queue when the channel
// closes.
var ackModes = map[string]*core.Outcome{
	"ack_requeue_true": nil, "ack_requeue_false": new(core.Ack), "reject_requeue_true": new(core.Requeue), "reject_requeue_false": new(core.Reject),
}

type gotMessage struct {
	envelope
	Exchange    string `json:"exchange"`
	Bytes       int    `json:"payload_bytes"`
	Redelivered bool   `json:"redelivered"`
	Left        int64  `json:"message_count"`
}

// getReceiver collects the messages that a channel delivers for one get request.
type getReceiver struct {
	messages []message.Stored
	left     []int64
	bytes    int
}

func (*getReceiver) Congested() bool                            { return false }
func (*getReceiver) Overrun() bool                              { return false }
func (*getReceiver) Cancelled(*store.Tx, *core.Consumer, error) {}

func (b *getReceiver) Deliver(_ *store.Tx, d *core.Delivery) {
	b.messages, b.left, b.bytes = append(b.messages, d.Stored()), append(b.left, d.From.Ready()), b.bytes+d.Size
}

func (r *request) get() error {
	o, err := decode[getOptions](r)
	if err != nil {
		return err
	}
	count, _ := strconv.Atoi(string(o.Count))
	outcome, known := ackModes[o.AckMode]
	if count < 1 || !known {
		return fault.Invalid("count must be 1 or more, and ackmode one of ack_requeue_true, ack_requeue_false, reject_requeue_true and reject_requeue_false")
	}
	got, err := fetch(r, func(tx *store.Tx, s *core.Session) (b getReceiver, err error) {
		ch := s.OpenChannel(&b)
		defer ch.Close(tx)
		maxCount, maxBytes := min(count, core.MaxPage), r.coreBroker.Config().MaxMessageBytes
		for found := true; found && len(b.messages) < maxCount && b.bytes < maxBytes; {
			found, err = ch.Get(tx, r.path["name"], false)
		}
		if len(b.messages) > 0 && errors.Is(err, core.ErrNotYet) {
			err = nil
		}
		if err == nil && outcome != nil {
			ch.SettleAll(tx, *outcome)
		}
		return b, err
	})
	if err != nil {
		return err
	}
	all := make([]gotMessage, len(got.messages))
	for i, m := range got.messages {
		all[i] = gotMessage{o.wrap(&m.Message), m.Exchange, len(m.Body), m.Redelivered(), got.left[i]}
	}
	return reply(r, http.StatusOK, all)
}

func (o getOptions) wrap(m *message.Message) envelope {
	body := m.Body
	if most, err := strconv.Atoi(string(o.Truncate)); err == nil && most >= 0 {
		body = body[:min(len(body), most)]
	}
	if o.Encoding == "base64" || !utf8.Valid(body) {
		return envelope{m.Key, rabbit.PropertiesOf(m), new(base64.StdEncoding.EncodeToString(body)), "base64"}
	}
	return envelope{m.Key, rabbit.PropertiesOf(m), new(string(body)), "string"}
}
