#!/bin/sh
# A device keeps its readings while the hub is offline, and forwards them when it is back.
# Run it in an empty folder, with coney on your PATH. Here the device and the hub share a machine.
# On two machines, give the hub --line-tls and the device a coneys:// URL, as docs/access.md shows.
set -eu
hub=${HUB:-127.0.0.1:5690}
quiet='--http off --amqp off --resp off --log-level error'

# On the hub: one stream for all devices, and a login for each device. The login can only write to that stream.
coney stream create temps --db hub.db
coney user add pump-7 --no-password --write '^temps$' --db hub.db
token=$(coney token create pump-7 --db hub.db)

# On the device: a week of readings at most, in a file that cannot outgrow its memory card.
coney stream create temps --max-age 7d --db device.db
CONEY_TARGET_PASSWORD=$token coney forward add temps "coney://pump-7@$hub" --origin pump-7 --db device.db
coney serve --db device.db --max-size 100MB --line off $quiet &
servers=$!
trap 'kill $servers; wait' EXIT
printf '{"temp": %s}\n' 21.5 21.7 22.4 | coney publish temps --db device.db

# The hub comes up, and gets each reading once.
coney serve --db hub.db --line "$hub" $quiet &
servers="$servers $!"
coney consume temps --from first --follow --count 3 --db hub.db >/dev/null
coney sql hub.db "SELECT origin, origin_offset, json ->> 'temp' AS temp FROM stream_entries"
