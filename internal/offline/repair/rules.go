package repair

import "strings"

// rule is something that the rows of a sound file always satisfy.
type rule struct {
	problem string
	// broken selects an id for each place where they do not: a destination's, if there is one.
	broken string
}

// macros keep the SQL below readable.
var macros = strings.NewReplacer(
	"$LAST", "0x1fffffffffff",
	"$WAITING", `message m WHERE m.key BETWEEN (l.owner << 45) + l.head AND (l.owner << 45) + l.tail - 1
		AND NOT (m.flags & 1 AND m.key < (l.owner << 45) + l.stale_below)`,
	"$COUNTED", `entry e WHERE e.key BETWEEN (s.owner << 45) + s.first_offset AND (s.owner << 45) + s.next_offset - 1`,
	"$IMPOSSIBLE_RUN", `(last_key - key NOT BETWEEN 0 AND 255 OR state NOT IN ('doubted', 'retry', 'rejected', 'expired', 'maxlen', 'delivery_limit'))`,
	"$ENTRY_ID", `printf('%u-%u', coalesce(e.id_ms, e.time), e.id_seq)`,
	"$HIGHEST_ID", `(SELECT coalesce(max(id), 0) FROM (SELECT id FROM vhost UNION ALL SELECT id FROM exchange UNION ALL SELECT id FROM destination
		UNION ALL SELECT id FROM binding UNION ALL SELECT id FROM garbage UNION ALL SELECT max(key) FROM delayed UNION ALL SELECT max(last) FROM deleted UNION ALL SELECT id FROM deleted_vhost
		UNION ALL SELECT id FROM consumer_group UNION ALL SELECT id FROM group_member UNION ALL SELECT scope FROM idempotence
		UNION ALL SELECT id FROM user UNION ALL SELECT id FROM token))`,
)

// ownersOf selects the owners that have rows in a table and are not garbage, without reading all those rows.
func ownersOf(table string) string {
	return `(WITH RECURSIVE o(owner) AS (SELECT min(key) >> 45 FROM ` + table + `
		UNION ALL SELECT (SELECT min(key) >> 45 FROM ` + table + ` WHERE key > (owner << 45) + $LAST) FROM o WHERE owner NOT NULL LIMIT 262144)
		SELECT owner FROM o WHERE owner NOT NULL AND owner NOT IN (SELECT first >> 45 FROM garbage WHERE heap = '` + table + `' AND last & $LAST = $LAST))`
}

var rules = []rule{
	{"its own row is missing, or would give out an id again", `SELECT 0 WHERE coalesce((SELECT next_id FROM meta), 0) <= $HIGHEST_ID`},
	{"its vhost is missing", `SELECT id FROM live_destination WHERE vhost_id NOT IN (SELECT id FROM vhost)`},
	{"an exchange's vhost is missing", `SELECT 0 FROM live_exchange WHERE vhost_id NOT IN (SELECT id FROM vhost)`},
	{"its options cannot be read", `SELECT id FROM destination WHERE NOT json_valid(options)`},
	{"an exchange's options cannot be read", `SELECT 0 FROM exchange WHERE NOT json_valid(options)`},
	{"a policy cannot be read, or its vhost is missing", `SELECT 0 FROM policy WHERE NOT json_valid(options) OR vhost_id NOT IN (SELECT id FROM vhost)`},
	{"its kind does not match its rows", `SELECT id FROM destination
		WHERE kind NOT IN ('queue', 'stream', 'list') OR (kind = 'stream') != (id IN (SELECT id FROM stream)) OR (kind = 'list') != (id IN (SELECT id FROM list))`},
	{"a queue, stream or list has lost its name", `SELECT 0 FROM (SELECT queue_id AS id FROM lane UNION SELECT id FROM stream UNION SELECT id FROM list)
		WHERE id NOT IN (SELECT id FROM destination)`},
	{"a binding has lost one of its ends", `SELECT target_id FROM binding
		WHERE exchange_id NOT IN (SELECT id FROM exchange) OR target_id NOT IN (SELECT id FROM exchange UNION SELECT id FROM destination)`},
	{"messages belong to no queue", `SELECT 0 FROM ` + ownersOf("message") + ` WHERE owner NOT IN (SELECT owner FROM lane)`},
	{"entries belong to no stream", `SELECT 0 FROM ` + ownersOf("entry") + ` WHERE owner NOT IN (SELECT owner FROM stream)`},
	{"its counters do not match its messages", `SELECT queue_id FROM lane l
		WHERE (count, bytes) != (SELECT count(*), coalesce(sum(length(body)), 0) FROM $WAITING)`},
	{"its counters do not match its entries", `SELECT id FROM stream s
		WHERE (length, bytes) != (SELECT count(*), coalesce(sum(length(body)), 0) FROM $COUNTED)`},
	{"its segments do not match its entries", `SELECT id FROM stream s WHERE length != (SELECT coalesce(sum(count), 0) FROM segment
		WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + $LAST AND next_offset > s.first_offset)`},
	{"its record of deliveries cannot be read", `SELECT queue_id FROM delivery JOIN lane ON owner = key >> 45 WHERE $IMPOSSIBLE_RUN`},
	{"its count of delayed messages is wrong", `SELECT id FROM (SELECT id FROM live_destination UNION ALL SELECT id FROM live_exchange)
		WHERE coalesce((SELECT count FROM delayed_count WHERE target_id = id), 0) != (SELECT count(*) FROM delayed WHERE target_id = id)`},
	{"items are missing", `SELECT id FROM list l WHERE CASE WHEN json_valid(runs) THEN length != (SELECT count(*) FROM json_each(l.runs) r
		CROSS JOIN list_item i ON i.key BETWEEN min(r.value ->> 1, r.value ->> 2) AND max(r.value ->> 1, r.value ->> 2)) ELSE 1 END`},
	{"a group or an offset has lost its stream", `SELECT 0 FROM (SELECT stream_id FROM consumer_group UNION SELECT stream_id FROM consumer_offset)
		WHERE stream_id NOT IN (SELECT id FROM stream)`},
	{"a consumer has lost its group", `SELECT 0 FROM group_member
		WHERE group_id NOT IN (SELECT id FROM consumer_group UNION SELECT first FROM garbage WHERE heap = 'group_member')`},
	{"a group's counters do not match its pending entries", `SELECT stream_id FROM consumer_group g
		WHERE released + (SELECT coalesce(sum(pending), 0) FROM group_member WHERE group_id = g.id)
		!= (SELECT count(*) FROM group_pending p, json_each(CASE WHEN json_valid(p.entries) THEN p.entries END) WHERE p.group_id = g.id)`},
}

// rebuild makes any set of sound rows satisfy the rules. What has lost its name is called recovered-N.
var rebuild = []string{
	// A repaired file is no longer the same as the others of its cluster.
	`DELETE FROM replica`,
	// Garbage goes first, or it could be taken for messages that have lost their queue.
	`DELETE FROM garbage WHERE heap NOT IN ('message', 'entry', 'list_item', 'delivery', 'segment', 'era', 'delayed', 'group_pending', 'entry_token', 'origin_run')`,
	dropGarbage("message"), dropGarbage("entry"), dropGarbage("delivery"), dropGarbage("segment"), dropGarbage("era"), dropGarbage("list_item"),
	`INSERT OR IGNORE INTO meta VALUES (1, lower(hex(randomblob(16))), 1, unixepoch() * 1000, 0)`,
	`UPDATE meta SET next_id = 1 + max(next_id, $HIGHEST_ID, (SELECT coalesce(max(queue_id), 0) FROM lane),
		(SELECT coalesce(max(id), 0) FROM stream), (SELECT coalesce(max(id), 0) FROM list), (SELECT coalesce(max(vhost_id), 0) FROM destination))`,
	`INSERT INTO lane (owner, queue_id, priority, head, tail, stale_below, doubt_below, count, bytes, transient_count, transient_bytes)
		SELECT owner, next_id + owner, 0, 0, 0, 0, 0, 0, 0, 0, 0 FROM ` + ownersOf("message") + `, meta WHERE owner NOT IN (SELECT owner FROM lane)`,
	`DELETE FROM delivery WHERE $IMPOSSIBLE_RUN OR key >> 45 IN (SELECT owner FROM lane WHERE queue_id > (SELECT next_id FROM meta))`,
	`INSERT INTO stream SELECT next_id + owner, owner, lower(hex(randomblob(16))), (SELECT min(key) & $LAST FROM entry WHERE key >= owner << 45), 0, 0, 0, 0, 0, '0-0', '0-0'
		FROM ` + ownersOf("entry") + `, meta WHERE owner NOT IN (SELECT owner FROM stream)`,
	`UPDATE meta SET next_id = next_id + (1 << 18) + 1`,
	`INSERT INTO vhost SELECT DISTINCT vhost_id, 'recovered-' || vhost_id FROM (SELECT vhost_id FROM live_destination UNION SELECT vhost_id FROM live_exchange)
		WHERE vhost_id NOT IN (SELECT id FROM vhost)`,
	`UPDATE vhost SET name = '/' WHERE id = (SELECT min(id) FROM vhost) AND name LIKE 'recovered-%' AND '/' NOT IN (SELECT name FROM vhost)`,
	`INSERT INTO vhost SELECT next_id - 1, '/' FROM meta WHERE '/' NOT IN (SELECT name FROM vhost)`,
	`UPDATE destination SET options = '{}' WHERE NOT json_valid(options)`,
	`DELETE FROM exchange WHERE NOT json_valid(options)`,
	`DELETE FROM policy WHERE NOT json_valid(options) OR vhost_id NOT IN (SELECT id FROM vhost)`,
	`DELETE FROM list WHERE NOT json_valid(runs)`,
	`DELETE FROM destination WHERE kind NOT IN ('queue', 'stream', 'list') OR (kind = 'stream') != (id IN (SELECT id FROM stream)) OR (kind = 'list') != (id IN (SELECT id FROM list))`,
	`INSERT INTO destination (id, vhost_id, name, kind, options) SELECT id, (SELECT id FROM vhost WHERE name = '/'), 'recovered-' || id, kind, options
		FROM (SELECT queue_id AS id, 'queue' AS kind, json_object('max-priority', max(priority)) AS options FROM lane GROUP BY queue_id
			UNION SELECT id, 'stream', '{}' FROM stream UNION SELECT id, 'list', '{}' FROM list) WHERE id NOT IN (SELECT id FROM destination)`,

	`UPDATE lane AS l SET tail = max(tail, head, coalesce((SELECT max(key) & $LAST FROM message WHERE key BETWEEN l.owner << 45 AND (l.owner << 45) + $LAST), -1) + 1)`,
	`UPDATE lane AS l SET (count, bytes, transient_count, transient_bytes) = (SELECT count(*), coalesce(sum(length(body)), 0),
		coalesce(sum(flags & 1), 0), coalesce(sum(length(body) * (flags & 1)), 0) FROM $WAITING)`,

	`UPDATE stream AS s SET (entries_added, next_offset, last_id) = (SELECT s.entries_added + (e.key & $LAST) + 1 - s.next_offset, (e.key & $LAST) + 1, $ENTRY_ID
		FROM entry e WHERE e.key <= (s.owner << 45) + $LAST ORDER BY e.key DESC LIMIT 1)
		WHERE EXISTS (SELECT 1 FROM entry WHERE key BETWEEN (s.owner << 45) + s.next_offset AND (s.owner << 45) + $LAST)`,
	`UPDATE stream AS s SET (length, bytes) = (SELECT count(*), coalesce(sum(length(body)), 0) FROM $COUNTED)`,
	`INSERT INTO segment SELECT (s.owner << 45) + s.first_offset, 0, 0, 0, '', '', 0, 0, (SELECT skew FROM meta) FROM stream s
		WHERE NOT EXISTS (SELECT 1 FROM segment WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + s.first_offset)`,
	`UPDATE segment AS g SET next_offset = coalesce((SELECT min(key) & $LAST FROM segment WHERE key > g.key AND key <= g.key | $LAST), s.next_offset)
		FROM stream s WHERE s.owner = g.key >> 45`,
	`UPDATE segment AS g SET (count, bytes, first_time, last_time, first_id, last_id) = (
		SELECT n, size, coalesce(first, 0), coalesce(last, 0), coalesce((SELECT $ENTRY_ID FROM entry e WHERE key = low), ''), coalesce((SELECT $ENTRY_ID FROM entry e WHERE key = high), '')
		FROM (SELECT count(*) AS n, coalesce(sum(length(body)), 0) AS size, min(time) AS first, max(time) AS last, min(key) AS low, max(key) AS high
			FROM entry WHERE key BETWEEN max(g.key, (s.owner << 45) + s.first_offset) AND (s.owner << 45) + g.next_offset - 1))
		FROM stream s WHERE s.owner = g.key >> 45`,
	`DELETE FROM segment WHERE count = 0 OR key >> 45 NOT IN (SELECT owner FROM stream)`,
	`UPDATE stream AS s SET segments = (SELECT count(*) FROM segment WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + $LAST)`,
	`DELETE FROM era WHERE key >> 45 NOT IN (SELECT owner FROM stream UNION SELECT owner FROM lane)`,
	returnStranded,

	// A list's runs are split where items are missing: within a run, key and rank then part ways.
	`UPDATE list AS l SET (length, runs) = (SELECT coalesce(sum(n), 0), json_group_array(json_array(position, leftmost, rightmost)) FROM (
		SELECT count(*) AS n, min(position) AS position, iif(step > 0, min(key), max(key)) AS leftmost, iif(step > 0, max(key), min(key)) AS rightmost FROM (
			SELECT run, step, key, row_number() OVER (ORDER BY run, key * step) - 1 AS position FROM (
				SELECT r.key AS run, iif(r.value ->> 1 <= r.value ->> 2, 1, -1) AS step, i.key FROM json_each(l.runs) r
				CROSS JOIN list_item i ON i.key BETWEEN min(r.value ->> 1, r.value ->> 2) AND max(r.value ->> 1, r.value ->> 2)))
		GROUP BY run, key * step - position ORDER BY 2))`,
	`DELETE FROM destination WHERE id IN (SELECT id FROM list WHERE length = 0)`,
	`DELETE FROM list WHERE length = 0`,
	`DELETE FROM list_item WHERE key >> 45 NOT IN (SELECT (r.value ->> 1) >> 45 FROM list l, json_each(l.runs) r)`,

	`DELETE FROM binding WHERE exchange_id NOT IN (SELECT id FROM exchange) OR target_id NOT IN (SELECT id FROM exchange UNION SELECT id FROM destination)`,
	`DELETE FROM delayed WHERE target_id NOT IN (SELECT id FROM exchange UNION SELECT id FROM destination)`,
	`DELETE FROM delayed_count`,
	`INSERT INTO delayed_count SELECT target_id, count(*) FROM delayed GROUP BY target_id`,
	`DELETE FROM permission WHERE user_id NOT IN (SELECT id FROM user) OR vhost_id NOT IN (SELECT id FROM vhost)`,
	`DELETE FROM token WHERE user_id NOT IN (SELECT id FROM user)`,
	`DELETE FROM forward WHERE source_id NOT IN (SELECT id FROM destination)`,
	`DELETE FROM idempotence WHERE stream_id NOT IN (SELECT id FROM stream)`,
	`DELETE FROM consumer_offset WHERE stream_id NOT IN (SELECT id FROM stream)`,
	`UPDATE consumer_offset SET next_offset = min(next_offset, (SELECT next_offset FROM stream WHERE id = stream_id))`,
	`DELETE FROM consumer_group WHERE stream_id NOT IN (SELECT id FROM stream)`,
	`DELETE FROM group_member WHERE group_id NOT IN (SELECT id FROM consumer_group)`,
	`DELETE FROM group_pending WHERE group_id NOT IN (SELECT id FROM consumer_group) OR NOT json_valid(entries)`,
	`UPDATE group_pending SET member_id = 0 WHERE member_id NOT IN (SELECT id FROM group_member)`,
	`UPDATE group_member AS m SET pending = (SELECT count(*) FROM group_pending p, json_each(p.entries) WHERE p.group_id = m.group_id AND p.member_id = m.id)`,
	`UPDATE consumer_group AS g SET released = (SELECT count(*) FROM group_pending p, json_each(p.entries) WHERE p.group_id = g.id AND p.member_id = 0)`,
}

func dropGarbage(heap string) string {
	return `DELETE FROM ` + heap + ` WHERE key IN (SELECT t.key FROM garbage g CROSS JOIN ` + heap + ` t ON t.key BETWEEN g.first AND g.last WHERE g.heap = '` + heap + `');
		DELETE FROM garbage WHERE heap = '` + heap + `'`
}

// returnStranded brings back the messages whose only record of being unacknowledged was lost.
const returnStranded = `INSERT INTO delivery (key, last_key, time, deliveries)
	SELECT m.key, m.key, m.time, m.deliveries + 1 FROM lane l CROSS JOIN message m ON m.key BETWEEN l.owner << 45 AND (l.owner << 45) + l.head - 1
	WHERE m.key > coalesce((SELECT last_key FROM delivery WHERE key <= m.key ORDER BY key DESC LIMIT 1), 0)`

const shutDoor = `INSERT INTO door SELECT unixepoch() * 1000 WHERE NOT EXISTS (SELECT 1 FROM door)`
