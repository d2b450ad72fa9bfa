#!/bin/sh
# Fetches a private slice of a device's recording, finds the fault in it, and replays the fault with what led up to it.
# Run it in an empty folder, with coney on your PATH.
set -eu

# A stand-in for the device: a server that holds twenty minutes of two pumps' readings.
coney import "$(dirname "$0")/../../testdata/pump.jsonl" --stream blackbox --origin gw-7 --db device.db >/dev/null
: >device.log
coney serve --db device.db --line 127.0.0.1:0 --http off --amqp off --resp off 2>device.log &
server=$!
trap 'kill $server; wait $server' EXIT
until grep -q msg=ready device.log; do kill -0 $server; sleep 0.1; done
device=coney://$(sed -n 's/.*protocol=line address=\([^ ]*\).*/\1/p' device.log)

# Fetch the pumps' last ten minutes, without the driver's name. On a live device, --since 10m alone does that.
coney snapshot fault.db.zst --url "$device" --since 10m --until 2026-03-14T08:20:00Z --key 'pump.#' --redact '$.driver.name' >/dev/null

# Find the fault. 'coney open fault.db.zst' plots it in a browser. These commands never change the file.
value() { coney sql fault.db.zst --csv "SELECT $1 FROM stream_entries WHERE text LIKE '%FAULT%'" | tail -n 1 | tr -d '\r'; }
echo "the fault was at $(value "datetime(origin_time)")"

# Replay the half minute that ends just after the fault: to standard output, and then into another file at 60 times the
# original speed. --to can also name a running broker, such as mqtt://localhost.
until=$(value "datetime(origin_time, '+1 second')")
coney replay fault.db.zst --stream blackbox --since 30s --until "$until" --key pump.2
coney replay fault.db.zst --stream blackbox --since 30s --until "$until" --speed 60 --to bench.db
