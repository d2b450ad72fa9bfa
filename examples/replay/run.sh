#!/bin/sh
# Finds a fault in a file that someone has sent, and replays the ten minutes before it.
# Run it in an empty folder, with coney on your PATH.
set -eu

# The sender's side: import an hour of a shop's sensor readings, and make a snapshot to send.
coney import "$(dirname "$0")/../../testdata/sensors.jsonl" --stream blackbox --origin shop-12 --db shop.db >/dev/null
coney snapshot received.db --db shop.db >/dev/null

# The fault: the freezer's door was left open. These commands never change the file.
fault="FROM stream_entries WHERE routing_key = 'freezer.door' AND json ->> 'open' ORDER BY offset LIMIT 1"
until=$(coney sql received.db --csv "SELECT datetime(origin_time) $fault" | tail -n 1 | tr -d '\r')
echo "the fault was at $until"

# Replay to standard output, and then into another file at 600 times the original speed.
# --to can also name a running broker.
coney replay received.db --stream blackbox --since 10m --until "$until" --key 'freezer.*'
coney replay received.db --stream blackbox --since 10m --until "$until" --speed 600 --to bench.db
