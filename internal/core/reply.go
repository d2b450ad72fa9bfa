package core

import (
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// ReplyQueue is the name under which a channel consumes its direct replies. Each such consumer has
// an address that starts with it. A message sent to an address through the default exchange goes
// straight to that consumer, and is never stored.
const ReplyQueue = "amq.rabbitmq.reply-to"

// ConsumeReplies gives the channel a reply address, which lasts as long as the consumer with this tag.
func (ch *Channel) ConsumeReplies(tag string) error {
	v, err := ch.session.vhost()
	if err != nil {
		return err
	}
	if ch.replyAddress != "" {
		return fault.New(message.ErrConflict, "reply consumer already set")
	}
	if err := ch.checkConsumerLimit(); err != nil {
		return err
	}
	c := ch.newConsumer(tag, nil, ConsumeOptions{AutoAck: true})
	c.takesReplies = true
	ch.replyAddress, ch.consumers = GenerateName(ReplyQueue+"."), append(ch.consumers, c)
	r := &v.broker.routing
	if r.repliers == nil {
		r.repliers = map[string]*Consumer{}
	}
	r.repliers[ch.replyAddress] = c
	return nil
}

// ReplyAddress returns the routing key that reaches the channel's reply consumer, if it has one.
func (ch *Channel) ReplyAddress() (string, bool) { return ch.replyAddress, ch.replyAddress != "" }

// AwaitsReplies reports whether a consumer has this reply address.
func (s *Session) AwaitsReplies(address string) bool {
	return s.broker.routing.replier(s.vhostName, address) != nil
}

func (r *router) replier(vhost, address string) *Consumer {
	if strings.HasPrefix(address, ReplyQueue) {
		if c := r.repliers[address]; c != nil && c.channel.session.vhostName == vhost {
			return c
		}
	}
	return nil
}

func (ch *Channel) dropReplyAddress() {
	delete(ch.session.broker.routing.repliers, ch.replyAddress)
	ch.replyAddress = ""
}
