package core

import (
	"cmp"
	"context"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The embedding app may assign an identity to a client, in place of a login. Such a client is never trusted for being
// local, cannot log in as anyone else, and cannot make a password or a token that would outlast the app's decision. It
// sees no connection but its own, unless it acts as an administrator or a monitoring user.

// Assignment is who the app says that a client is: a user of the broker, or a name with rights.
type Assignment struct {
	// User names a user of the broker. Name and Rights must then be empty.
	User   string
	Name   string
	Rights auth.Rights
	// Vhost is where the client starts, and where Rights apply.
	Vhost string
}

// anonymous is shown for a client that was assigned rights and no name.
const anonymous = "anonymous"

var errAssigned = fault.New(message.ErrDenied, "the app has said who this client is, so it cannot log in")

// unstoredUser checks the assignment, and returns the user that holds its rights. That is nil if it names a stored user.
func (a Assignment) unstoredUser() (*auth.User, error) {
	if a.User == "" {
		return auth.NewUnstoredUser(cmp.Or(a.Name, anonymous), cmp.Or(a.Vhost, DefaultVhost), a.Rights)
	}
	if a.Name != "" || a.Rights != (auth.Rights{}) {
		return nil, fault.Invalid("a client acts either as the user %.255q, or under a name with rights, and not both", a.User)
	}
	return nil, nil
}

// Check says why no broker would accept the assignment, or returns nil.
func (a Assignment) Check() error {
	_, err := a.unstoredUser()
	return err
}

// Assign returns the peer with the identity that the app gives it. The peer loses any trust or identity that it had.
func (b *Broker) Assign(ctx context.Context, peer Peer, a Assignment) (Peer, error) {
	unstored, err := a.unstoredUser()
	if err != nil {
		return Peer{}, err
	}
	who := identity{assigned: true, unstored: unstored, startVhost: cmp.Or(a.Vhost, DefaultVhost)}
	err = b.Do(ctx, func(*store.Tx) error {
		if b.vhosts[who.startVhost] == nil {
			return noVhost(who.startVhost)
		}
		if a.User == "" {
			return nil
		}
		u := b.users.ByName(a.User)
		if u == nil {
			return noUser(a.User)
		}
		who.userID = u.ID
		return nil
	})
	if err != nil {
		return Peer{}, err
	}
	return Peer{Protocol: peer.Protocol, Address: peer.Address, Secure: peer.Secure, identity: who}, nil
}

// checkAssignedMQTT says why a client with assigned rights may not connect. Those rights are not in the file, so its
// session must end with its connection. Its will needs no more than the check at CONNECT, since the rights never change.
func (s *Session) checkAssignedMQTT(v *vhost, existing *mqttSession, o *MQTTConnect) error {
	if o.Expiry > 0 {
		return s.refusal("has its rights from the app, so its session cannot outlive its connection: ask for a clean session")
	}
	isFree := existing == nil && v.mqtt.wills[o.ClientID] == nil
	isOwn := existing != nil && existing.client != nil && s.hasSameAssignedName(existing.client.session)
	if !isFree && !isOwn {
		return s.refusal("may not use the client id %.255q, which another client has", o.ClientID)
	}
	return nil
}

func (s *Session) hasSameAssignedName(other *Session) bool {
	return other.unstored != nil && other.unstored.Name == s.unstored.Name && s.unstored.Name != anonymous
}
