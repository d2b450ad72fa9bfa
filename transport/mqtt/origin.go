package mqtt

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
)

// wantsOrigins reports whether a CONNECT asks for each message's origin. Other clients get the publisher's User Properties
// unchanged, as MQTT requires.
func wantsOrigins(connect *mqttwire.Properties) (bool, error) {
	i := slices.IndexFunc(connect.User, func(u mqttwire.UserProperty) bool { return u.Name == core.OriginField })
	if i < 0 {
		return false, nil
	}
	value := connect.User[i].Value
	if value != "true" && value != "false" {
		return false, refusal(mqttwire.UnspecifiedError, "the User Property x-origin of a CONNECT must be true or false")
	}
	return value == "true", nil
}

// setOrigin replaces any origin that the publisher has claimed with the one that the broker knows, which may be "".
func setOrigin(packet *mqttwire.Publish, origin string) {
	p := cmp.Or(packet.Properties, new(mqttwire.Properties))
	p.User = slices.DeleteFunc(p.User, func(u mqttwire.UserProperty) bool { return core.IsOriginField(u.Name) })
	if origin != "" && route.IsMQTTText(origin) {
		p.User = append(p.User, mqttwire.UserProperty{Name: core.OriginField, Value: origin})
	}
	packet.Properties = p
}
