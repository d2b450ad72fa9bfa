#!/bin/sh
# MQTT sensors report to a gateway, which keeps their readings until the hub is online. The hub then sends a command back.
# Run it in an empty folder, with coney, mosquitto_pub and mosquitto_sub on your PATH. Here the gateway and the hub share a
# machine. On two machines, use TLS, as docs/edge.md shows.
set -eu
if [ -e gateway.json ] || [ -e hub.db ]; then
	echo "run this in an empty folder: it writes gateway.json, hub.db and other files there" >&2
	exit 1
fi
example=$(dirname "$0")
hub=${HUB:-127.0.0.1:5690}
mqtt_port=${MQTT_PORT:-1883}
mqtt="-h 127.0.0.1 -p $mqtt_port -q 1"

# On the hub, once: one stream for all gateways, which also keeps the newest reading of each sensor.
coney stream create readings --latest --db hub.db

# On the hub, for each gateway: a queue for its commands, and a login that can write only as that gateway.
name=gw-1
coney queue create "cmd.$name" --db hub.db
coney bind amq.topic "cmd.$name" --key "cmd.$name.#" --db hub.db
coney user add "$name" --no-password --origin "$name" --write '^readings$' --read "^cmd\\.$name\$" --db hub.db
token=$(coney token create "$name" --db hub.db)

# Two files make a gateway.
cp "$example/gateway.toml" .
sed "s/\$NAME/$name/g; s/\$TOKEN/$token/; s/\$HUB/$hub/" "$example/gateway.json" >gateway.json
coney serve --config gateway.toml --mqtt "127.0.0.1:$mqtt_port" --log-level error &
servers=$!
trap 'kill $servers; wait' EXIT

# A valve subscribes to commands, in a session that outlives its connection. Then sensors report, while the hub is offline.
valve="mosquitto_sub $mqtt -i valve -c -t cmd/$name/valve"
until $valve -E 2>/dev/null; do
	kill -0 $servers
	sleep 0.1
done
printf '{"temp": %s}\n' 21.5 21.7 | mosquitto_pub $mqtt -t sensors/hall -l
mosquitto_pub $mqtt -t sensors/boiler -m '{"temp": 92.4}'

# The hub comes up, and gets each reading once.
coney serve --db hub.db --line "$hub" --http off --amqp off --resp off --log-level error &
servers="$servers $!"
coney consume readings --from first --follow --count 3 --db hub.db >/dev/null
coney sql hub.db "SELECT origin, origin_offset, routing_key, json ->> 'temp' AS temp FROM stream_entries"

# The boiler is too hot. The command is void unless it reaches the valve within a minute.
coney publish "cmd.$name.valve" close --exchange amq.topic --ttl 1m --db hub.db
$valve -C 1 -v
