package mqttwire

import "fmt"

// Reason is a reason code of MQTT 5. In a SUBACK, 0 to 2 are the granted QoS.
type Reason byte

// The reason codes.
const (
	Success                     Reason = 0x00
	GrantedQoS1                 Reason = 0x01
	GrantedQoS2                 Reason = 0x02
	DisconnectWithWill          Reason = 0x04
	NoMatchingSubscribers       Reason = 0x10
	NoSubscriptionExisted       Reason = 0x11
	ContinueAuthentication      Reason = 0x18
	Reauthenticate              Reason = 0x19
	UnspecifiedError            Reason = 0x80
	MalformedPacket             Reason = 0x81
	ProtocolError               Reason = 0x82
	ImplementationError         Reason = 0x83
	UnsupportedVersion          Reason = 0x84
	ClientIDNotValid            Reason = 0x85
	BadLogin                    Reason = 0x86
	NotAuthorized               Reason = 0x87
	ServerUnavailable           Reason = 0x88
	ServerBusy                  Reason = 0x89
	Banned                      Reason = 0x8a
	ServerShuttingDown          Reason = 0x8b
	BadAuthMethod               Reason = 0x8c
	KeepAliveTimeout            Reason = 0x8d
	SessionTakenOver            Reason = 0x8e
	TopicFilterInvalid          Reason = 0x8f
	TopicNameInvalid            Reason = 0x90
	PacketIDInUse               Reason = 0x91
	PacketIDNotFound            Reason = 0x92
	ReceiveMaximumExceeded      Reason = 0x93
	TopicAliasInvalid           Reason = 0x94
	PacketTooLarge              Reason = 0x95
	MessageRateTooHigh          Reason = 0x96
	QuotaExceeded               Reason = 0x97
	AdministrativeAction        Reason = 0x98
	PayloadFormatInvalid        Reason = 0x99
	RetainNotSupported          Reason = 0x9a
	QoSNotSupported             Reason = 0x9b
	UseAnotherServer            Reason = 0x9c
	ServerMoved                 Reason = 0x9d
	SharedNotSupported          Reason = 0x9e
	ConnectionRateExceeded      Reason = 0x9f
	MaximumConnectTime          Reason = 0xa0
	SubscriptionIDsNotSupported Reason = 0xa1
	WildcardsNotSupported       Reason = 0xa2
)

var reasonNames = [...]string{
	Success:                     "success",
	GrantedQoS1:                 "granted QoS 1",
	GrantedQoS2:                 "granted QoS 2",
	DisconnectWithWill:          "disconnect with will message",
	NoMatchingSubscribers:       "no matching subscribers",
	NoSubscriptionExisted:       "no subscription existed",
	ContinueAuthentication:      "continue authentication",
	Reauthenticate:              "re-authenticate",
	UnspecifiedError:            "unspecified error",
	MalformedPacket:             "malformed packet",
	ProtocolError:               "protocol error",
	ImplementationError:         "implementation specific error",
	UnsupportedVersion:          "unsupported protocol version",
	ClientIDNotValid:            "client identifier not valid",
	BadLogin:                    "bad user name or password",
	NotAuthorized:               "not authorized",
	ServerUnavailable:           "server unavailable",
	ServerBusy:                  "server busy",
	Banned:                      "banned",
	ServerShuttingDown:          "server shutting down",
	BadAuthMethod:               "bad authentication method",
	KeepAliveTimeout:            "keep alive timeout",
	SessionTakenOver:            "session taken over",
	TopicFilterInvalid:          "topic filter invalid",
	TopicNameInvalid:            "topic name invalid",
	PacketIDInUse:               "packet identifier in use",
	PacketIDNotFound:            "packet identifier not found",
	ReceiveMaximumExceeded:      "receive maximum exceeded",
	TopicAliasInvalid:           "topic alias invalid",
	PacketTooLarge:              "packet too large",
	MessageRateTooHigh:          "message rate too high",
	QuotaExceeded:               "quota exceeded",
	AdministrativeAction:        "administrative action",
	PayloadFormatInvalid:        "payload format invalid",
	RetainNotSupported:          "retain not supported",
	QoSNotSupported:             "QoS not supported",
	UseAnotherServer:            "use another server",
	ServerMoved:                 "server moved",
	SharedNotSupported:          "shared subscriptions not supported",
	ConnectionRateExceeded:      "connection rate exceeded",
	MaximumConnectTime:          "maximum connect time",
	SubscriptionIDsNotSupported: "subscription identifiers not supported",
	WildcardsNotSupported:       "wildcard subscriptions not supported",
}

// String returns the reason's name in the standard, such as "not authorized".
func (r Reason) String() string {
	if int(r) < len(reasonNames) && reasonNames[r] != "" {
		return reasonNames[r]
	}
	return fmt.Sprintf("reason code 0x%02x", byte(r))
}

// Failed reports whether the reason is an error.
func (r Reason) Failed() bool { return r >= UnspecifiedError }

// Error says what is wrong with a packet.
type Error struct {
	Reason Reason // the code to send to the peer
	Text   string // the cause, which never quotes the peer's text
}

func (e *Error) Error() string { return e.Text }

func newError(reason Reason, t Type, cause string) *Error {
	return &Error{reason, t.String() + ": " + cause}
}
