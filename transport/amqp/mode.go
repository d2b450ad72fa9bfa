package amqp

import "github.com/coney/coney/internal/core"

// Mode implements core.ModalReceiver.
func (ch *channel) Mode() core.ChannelMode {
	mode := core.ChannelMode{Number: int(ch.number), Prefetch: ch.prefetch, Confirms: ch.confirms, Unconfirmed: int(ch.published - ch.confirmed)}
	if ch.transaction != nil {
		mode.Transactional, mode.Uncommitted = true, len(ch.transaction.Publications())
	}
	return mode
}
