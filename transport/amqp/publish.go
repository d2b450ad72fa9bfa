package amqp

import (
	"errors"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

func (ch *channel) publish(tx *store.Tx, cmd *command) error {
	mandatory, immediate, m := cmd.bits.has(0), cmd.bits.has(1), cmd.message
	if immediate {
		return notImplemented.because("immediate=true")
	}
	if m.ReplyTo == core.ReplyQueue {
		address, ok := ch.core.ReplyAddress()
		if !ok {
			return preconditionFailed.because("fast reply consumer does not exist")
		}
		m.ReplyTo = address
	}
	p := core.Publication{Message: m, Mandatory: mandatory, Lenient: true}
	if ch.transaction != nil {
		return ch.addToTransaction(p)
	}
	receipt, err := ch.conn.Session.Publish(tx, p)
	if err != nil {
		return err
	}
	if mandatory && !receipt.Routed {
		ch.returnMessage(m)
	}
	if ch.confirms {
		ch.confirm(tx, receipt.Refused == nil)
	}
	return nil
}

// returnMessage sends basic.return for a mandatory message that was not routed. A direct reply is never returned, since
// the responder is not at fault if the requester has left.
func (ch *channel) returnMessage(m *message.Message) {
	if m.Exchange == "" && strings.HasPrefix(m.Key, core.ReplyQueue+".") {
		return
	}
	m = new(*m)
	m.Headers = m.Headers.Without("BCC")
	ch.conn.stage(ch.begin(basicReturn).uint16(noRoute.number).shortText(noRoute.name).shortText(m.Exchange).shortText(m.Key))
	ch.conn.stageContent(ch.number, m, nil)
}

func (ch *channel) selectConfirms(_ *store.Tx, cmd *command) error {
	if ch.transaction != nil {
		return preconditionFailed.because("cannot switch from tx to confirm mode")
	}
	ch.confirms = true
	return ch.ok(cmd)
}

// confirm answers the channel's next publish. A nack is staged at once. The acks of one batch are staged as one frame,
// just before the commit.
func (ch *channel) confirm(tx *store.Tx, stored bool) {
	if stored {
		ch.published++
		tx.BeforeCommit(&ch.confirming)
		return
	}
	ch.flushConfirms()
	ch.published++
	ch.confirmed++
	ch.conn.stage(ch.begin(basicNack).uint64(ch.published).uint8(0))
}

func (ch *channel) flushConfirms() {
	if unconfirmed := ch.published - ch.confirmed; unconfirmed > 0 {
		ch.conn.stage(ch.begin(basicAck).uint64(ch.published).bool(unconfirmed > 1))
		ch.confirmed = ch.published
	}
}

func (ch *channel) selectTransactions(_ *store.Tx, cmd *command) error {
	if ch.confirms {
		return preconditionFailed.because("cannot switch from confirm to tx mode")
	}
	if ch.transaction == nil {
		ch.transaction = &core.Transaction{}
	}
	return ch.ok(cmd)
}

func (ch *channel) addToTransaction(p core.Publication) error {
	if err := ch.conn.Session.CheckMessage(p.Message); err != nil {
		return err
	}
	c, size := ch.conn, p.Weight()
	limit := c.Session.Broker().Config().Limits.MaxTransactionBytes
	overTwiceTheLimit := (c.Retained()+size)/2 > limit
	if c.Retained() > 0 && overTwiceTheLimit {
		return preconditionFailed.because("a connection's transactions hold at most %s together", humanize.IBytes(2*uint64(limit)))
	}
	if err := c.Retain(size); err != nil {
		return err
	}
	ch.transactionBytes += size
	return ch.transaction.Publish(c.Session.Broker(), p)
}

func (ch *channel) dropTransaction() {
	if ch.transaction != nil {
		ch.transaction.Rollback()
		ch.conn.Unretain(ch.transactionBytes)
		ch.transactionBytes = 0
	}
}

var errNotTransactional = preconditionFailed.because("channel is not transactional")

func (ch *channel) commit(tx *store.Tx, cmd *command) error {
	if ch.transaction == nil {
		return errNotTransactional
	}
	whole := *ch.transaction
	receipts, err := ch.conn.Session.Commit(tx, ch.transaction)
	if errors.Is(err, message.ErrNoSpace) {
		*ch.transaction = whole // the command runs again once the disk has room
	}
	if err != nil {
		return err
	}
	ch.dropTransaction()
	var refused error
	for i, p := range whole.Publications() {
		if p.Mandatory && !receipts[i].Routed {
			ch.returnMessage(p.Message)
		}
		if refused == nil {
			refused = receipts[i].Refused
		}
	}
	if refused != nil {
		return preconditionFailed.because("partial tx completion: %v", refused)
	}
	return ch.ok(cmd)
}

func (ch *channel) rollback(_ *store.Tx, cmd *command) error {
	if ch.transaction == nil {
		return errNotTransactional
	}
	ch.dropTransaction()
	return ch.ok(cmd)
}
