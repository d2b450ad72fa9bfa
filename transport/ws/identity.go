package ws

import (
	"errors"
	"net/http"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/message"
)

// Identity is who the app says that a client is. Set either User, or Name and Rights. The zero value has no rights.
type Identity struct {
	// Name is shown in listings, and is the only user-id that the client may publish with. It is "anonymous" unless set.
	// The client gets nothing from a user of the broker who has the same name.
	Name string
	// Rights are all that the client may do, for as long as it stays connected.
	Rights broker.Rights
	// User names a user of the broker. The client has that user's role and permissions, and later changes apply to it.
	User string
	// Vhost is where the client starts, and where Rights apply. It is "/" unless set.
	Vhost string

	_ [0]func() // an Identity cannot be compared, so that it may gain fields of any type
}

func (who Identity) assignment() core.Assignment {
	return core.Assignment{User: who.User, Name: who.Name, Rights: auth.Rights(who.Rights), Vhost: who.Vhost}
}

// checkRights says why the options that limit clients are not valid, or returns nil.
func (o Options) checkRights() error {
	switch {
	case o.Identify != nil && (o.Rights != nil || o.Vhost != ""):
		return fault.Invalid("ws.Options has Identify, which gives the rights and the vhost, so it cannot have Rights or Vhost")
	case o.Rights != nil:
		return Identity{Rights: *o.Rights, Vhost: o.Vhost}.assignment().Check()
	case o.Vhost != "":
		return fault.Invalid("ws.Options has Vhost, which needs Rights")
	}
	return nil
}

var errRefusedByApp = errors.New("the app refused this client")

// admit returns a request's client, or an error with the HTTP status that refuses it.
func (o Options) admit(b *core.Broker, r *http.Request) (peer core.Peer, status int, err error) {
	var who Identity
	switch {
	case o.Identify != nil:
		if who, err = o.Identify(r); err != nil {
			return peer, http.StatusForbidden, errRefusedByApp
		}
	case o.Rights != nil:
		who = Identity{Rights: *o.Rights, Vhost: o.Vhost}
	default:
		peer, err = httpd.Authenticate(b, r)
		return peer, http.StatusUnauthorized, err
	}
	peer, err = b.Assign(r.Context(), httpd.PeerOf(r), who.assignment())
	if errors.Is(err, message.ErrInvalid) || errors.Is(err, message.ErrNotFound) {
		// A browser does not show its page the response, so the app's author would not see the cause.
		b.Config().Log.Warn("the app gave a WebSocket client an identity that cannot be used", "peer", r.RemoteAddr, "cause", err)
	}
	return peer, http.StatusInternalServerError, err
}
