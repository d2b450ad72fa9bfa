package core

import (
	"cmp"
	"slices"
)

// ChannelMode is what only a channel's transport knows about the channel.
type ChannelMode struct {
	// Number identifies the channel in its connection.
	Number int
	// Prefetch is the limit that each new consumer gets.
	Prefetch int
	// Confirms says that the client has asked for publisher confirms. Unconfirmed counts the publishes that await one.
	Confirms    bool
	Unconfirmed int
	// Transactional says that the client uses transactions. Uncommitted counts the publishes of the open one.
	Transactional bool
	Uncommitted   int
}

// ModalReceiver is a Receiver of a protocol that has channels of its own. The channels of other protocols are numbered
// in the order in which they were opened.
type ModalReceiver interface {
	Mode() ChannelMode
}

func (ch *Channel) mode() ChannelMode {
	if modal, ok := ch.receiver.(ModalReceiver); ok {
		return modal.Mode()
	}
	return ChannelMode{Number: int(ch.serial)}
}

// ChannelInfo describes a channel at one moment.
type ChannelInfo struct {
	ChannelMode
	// Connection, Address, User and Vhost describe the channel's connection.
	Connection           int64
	Address, User, Vhost string
	Consumers, Unacked   int
	// SharedPrefetch limits all the channel's consumers together.
	SharedPrefetch int
}

// Channels describes the channels of the connections that the session may see, oldest first. If connection is not 0,
// it describes only the channels of the connection with that id.
func Channels(connection int64) Listing[ChannelInfo] {
	var last struct{ connection, serial int64 } // the channel that was listed last
	return newListing(func(w *walk, add func(Item[ChannelInfo])) error {
		visit := func(other *Session) {
			if last.connection != other.ID {
				last.connection, last.serial = other.ID, 0
			}
			rest := other.channelsAfter(last.serial)
			for ; len(rest) > 0 && w.proceed(); rest = rest[1:] {
				add(described(w, "", rest[0].describe()))
				last.serial = rest[0].serial
			}
		}
		s := w.session
		if connection == 0 {
			walkIndex(w, &s.broker.sessionIndex, "", func(other *Session) {
				if s.seesConnection(other) {
					visit(other)
				}
			})
		} else if other, found := s.broker.sessionIndex.get(indexKey{id: connection}); found && s.seesConnection(other) {
			visit(other)
		}
		return s.RequireLogin()
	})
}

// channelsAfter returns the open channels that were opened after the one with this serial.
func (s *Session) channelsAfter(serial int64) []*Channel {
	first, _ := slices.BinarySearchFunc(s.channels, serial+1, func(ch *Channel, wanted int64) int { return cmp.Compare(ch.serial, wanted) })
	return s.channels[first:]
}

func (ch *Channel) describe() ChannelInfo {
	s := ch.session
	return ChannelInfo{
		ChannelMode: ch.mode(), Connection: s.ID, Address: s.Address, User: s.User(), Vhost: s.vhostName,
		Consumers: len(ch.consumers), Unacked: ch.unsettled.len(), SharedPrefetch: ch.prefetch,
	}
}
