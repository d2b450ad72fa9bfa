package format

import "strings"

// MQTTQueuePrefix starts the names of the queues of MQTT's sessions and shared subscriptions. No client can declare
// such a name.
const MQTTQueuePrefix = "amq.mqtt"

// IsMQTTQueue reports whether a destination is the queue of an MQTT session or of a shared subscription. A stream or a
// list can have such a name too, since a Redis key may be anything.
func IsMQTTQueue(kind, name string) bool {
	return kind == "queue" && strings.HasPrefix(name, MQTTQueuePrefix)
}
