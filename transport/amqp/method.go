package amqp

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// methodID is a class id and a method id, in their order on the wire.
type methodID uint32

const (
	classConnection = 10
	classBasic      = 60
)

// The methods of AMQP 0-9-1 and of RabbitMQ's extensions. A reply that is not listed has the id of
// its request plus one.
const (
	connectionStart        methodID = 10<<16 | 10
	connectionStartOk      methodID = 10<<16 | 11
	connectionTune         methodID = 10<<16 | 30
	connectionTuneOk       methodID = 10<<16 | 31
	connectionOpen         methodID = 10<<16 | 40
	connectionClose        methodID = 10<<16 | 50
	connectionCloseOk      methodID = 10<<16 | 51
	connectionBlocked      methodID = 10<<16 | 60
	connectionUnblocked    methodID = 10<<16 | 61
	connectionUpdateSecret methodID = 10<<16 | 70

	channelOpen    methodID = 20<<16 | 10
	channelFlow    methodID = 20<<16 | 20
	channelClose   methodID = 20<<16 | 40
	channelCloseOk methodID = 20<<16 | 41

	accessRequest methodID = 30<<16 | 10

	exchangeDeclare  methodID = 40<<16 | 10
	exchangeDelete   methodID = 40<<16 | 20
	exchangeBind     methodID = 40<<16 | 30
	exchangeUnbind   methodID = 40<<16 | 40
	exchangeUnbindOk methodID = 40<<16 | 51

	queueDeclare methodID = 50<<16 | 10
	queueBind    methodID = 50<<16 | 20
	queuePurge   methodID = 50<<16 | 30
	queueDelete  methodID = 50<<16 | 40
	queueUnbind  methodID = 50<<16 | 50

	basicQos          methodID = 60<<16 | 10
	basicConsume      methodID = 60<<16 | 20
	basicCancel       methodID = 60<<16 | 30
	basicCancelOk     methodID = 60<<16 | 31
	basicPublish      methodID = 60<<16 | 40
	basicReturn       methodID = 60<<16 | 50
	basicDeliver      methodID = 60<<16 | 60
	basicGet          methodID = 60<<16 | 70
	basicGetOk        methodID = 60<<16 | 71
	basicGetEmpty     methodID = 60<<16 | 72
	basicAck          methodID = 60<<16 | 80
	basicReject       methodID = 60<<16 | 90
	basicRecoverAsync methodID = 60<<16 | 100
	basicRecover      methodID = 60<<16 | 110
	basicNack         methodID = 60<<16 | 120

	confirmSelect methodID = 85<<16 | 10

	txSelect   methodID = 90<<16 | 10
	txCommit   methodID = 90<<16 | 20
	txRollback methodID = 90<<16 | 30
)

func (id methodID) class() uint16 { return uint16(id >> 16) }

func (id methodID) reply() methodID {
	if id == exchangeUnbind {
		return exchangeUnbindOk
	}
	return id + 1
}

// method describes a method that clients send.
type method struct {
	name string
	// layout has a letter for each field. The fields s, n and S fill a command's texts in order, and 2 and 4
	// fill its numbers.
	//
	//	s short text    n short text without line ends    S long text
	//	2, 4 an integer of that many bytes
	//	d delivery tag    b bits    t table    - two bytes that are ignored
	layout string
	// noWait is the mask of the method's no-wait bit, or zero if it has none.
	noWait bits
	// run is nil for the connection's methods, and for those that open and close a channel.
	run func(*channel, *store.Tx, *command) error
}

var methods = map[methodID]*method{
	connectionStartOk:      {name: "connection.start-ok", layout: "tsSs"},
	connectionTuneOk:       {name: "connection.tune-ok", layout: "242"},
	connectionOpen:         {name: "connection.open", layout: "ssb"},
	connectionClose:        {name: "connection.close", layout: "2s--"},
	connectionCloseOk:      {name: "connection.close-ok"},
	connectionUpdateSecret: {name: "connection.update-secret", layout: "Ss"},
	channelOpen:            {name: "channel.open", layout: "s"},
	channelClose:           {name: "channel.close", layout: "2s--"},
	channelCloseOk:         {name: "channel.close-ok"},

	channelFlow:   {"channel.flow", "b", 0, (*channel).flow},
	accessRequest: {"access.request", "sb", 0, (*channel).requestAccess},

	exchangeDeclare: {"exchange.declare", "-nsbt", 1 << 4, (*channel).declareExchange},
	exchangeDelete:  {"exchange.delete", "-nb", 1 << 1, (*channel).deleteExchange},
	exchangeBind:    {"exchange.bind", "-nnsbt", 1 << 0, (*channel).bind},
	exchangeUnbind:  {"exchange.unbind", "-nnsbt", 1 << 0, (*channel).unbind},

	queueDeclare: {"queue.declare", "-nbt", 1 << 4, (*channel).declareQueue},
	queueBind:    {"queue.bind", "-nnsbt", 1 << 0, (*channel).bind},
	queueUnbind:  {"queue.unbind", "-nnst", 0, (*channel).unbind},
	queuePurge:   {"queue.purge", "-nb", 1 << 0, (*channel).purge},
	queueDelete:  {"queue.delete", "-nb", 1 << 2, (*channel).deleteQueue},

	basicQos:          {"basic.qos", "42b", 0, (*channel).qos},
	basicConsume:      {"basic.consume", "-nsbt", 1 << 3, (*channel).consume},
	basicCancel:       {"basic.cancel", "sb", 1 << 0, (*channel).cancel},
	basicCancelOk:     {"basic.cancel-ok", "s", 0, (*channel).ignore},
	basicPublish:      {"basic.publish", "-ssb", 0, (*channel).publish},
	basicGet:          {"basic.get", "-nb", 0, (*channel).get},
	basicAck:          {"basic.ack", "db", 0, (*channel).ack},
	basicNack:         {"basic.nack", "db", 0, (*channel).nack},
	basicReject:       {"basic.reject", "db", 0, (*channel).reject},
	basicRecover:      {"basic.recover", "b", 0, (*channel).recover},
	basicRecoverAsync: {"basic.recover-async", "b", 0, (*channel).recover},

	confirmSelect: {"confirm.select", "b", 1 << 0, (*channel).selectConfirms},
	txSelect:      {"tx.select", "", 0, (*channel).selectTransactions},
	txCommit:      {"tx.commit", "", 0, (*channel).commit},
	txRollback:    {"tx.rollback", "", 0, (*channel).rollback},
}

// bits are a method's flags, the first in the lowest bit.
type bits uint8

func (b bits) has(n int) bool { return b>>n&1 != 0 }

// command is a parsed method. It is kept small for publishes and acknowledgements, which are most commands: their
// fields pointer is nil.
type command struct {
	method  *method // nil for the protocol header, and for a frame that the parser has refused
	id      methodID
	channel uint16
	bits    bits
	tag     uint64
	message *message.Message
	*fields
}

// fields are a method's arguments, in the order of its layout.
type fields struct {
	texts   [3]string
	numbers [3]uint32
	table   message.Table
	// problem is what the parser found wrong. The loop raises it after the commands before it have run.
	problem error
}
