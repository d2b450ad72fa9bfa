package repair

import "github.com/coney/coney/internal/format"

// This file has the SQL with which check and recover tell whether an MQTT session, its queue and its bindings agree.

// isMQTTQueue is true of a row d of destination as [format.IsMQTTQueue] is.
const isMQTTQueue = `(d.kind = 'queue' AND d.name GLOB '` + format.MQTTQueuePrefix + `*')`

// brokenSessions selects each session whose queue is not an MQTT queue, or whose client id a later session also has.
const brokenSessions = `SELECT id FROM (
  SELECT s.id, ` + isMQTTQueue + ` AS has_queue, max(s.id) OVER (PARTITION BY d.vhost_id, s.client_id) AS latest
  FROM mqtt_session s JOIN live_destination d ON d.id = s.id)
WHERE NOT has_queue OR id != latest`

// brokenSubscriptions selects the id and target_id of each binding of an MQTT queue that has no session, or whose filter
// is damaged. A binding has no checksum, but its routing key repeats the filter: without any $share/GROUP/, with . and /
// swapped, and with * for +. char(36) is the dollar sign, which would start a macro.
const brokenSubscriptions = `SELECT id, target_id FROM (
  SELECT id, target_id, routing_key, iif(filter GLOB char(36) || 'share/*', substr(filter, 8 + instr(substr(filter, 8), '/')), filter) AS filter FROM (
    SELECT b.id, b.target_id, b.routing_key, iif(json_valid(b.arguments), b.arguments, '{}') ->> 'x-mqtt-filter' AS filter
    FROM binding b JOIN live_destination d ON d.id = b.target_id WHERE ` + isMQTTQueue + `))
WHERE target_id NOT IN (SELECT id FROM mqtt_session)
  OR routing_key IS NOT replace(replace(replace(replace(filter, '.', char(1)), '/', '.'), char(1), '/'), '+', '*')`

// restoreSessions follows restoreNames. It deletes the broken sessions and subscriptions, and keeps their queues. If
// amq.topic has lost its row, the subscriptions bring it back.
const restoreSessions = `
DELETE FROM binding WHERE target_id IN (SELECT id FROM destination WHERE name = 'recovered-' || id) AND instr(arguments, '"x-mqtt-filter"');
DELETE FROM mqtt_session WHERE id IN (` + brokenSessions + `);
DELETE FROM binding WHERE id IN (SELECT id FROM (` + brokenSubscriptions + `));
INSERT OR IGNORE INTO exchange (id, vhost_id, name, options)
SELECT min(b.exchange_id), d.vhost_id, 'amq.topic', '{"type":"topic"}' FROM binding b JOIN live_destination d ON d.id = b.target_id
WHERE ` + isMQTTQueue + ` AND d.vhost_id NOT IN (SELECT vhost_id FROM exchange WHERE name = 'amq.topic') GROUP BY d.vhost_id;`
