package repair

import "github.com/coney/coney/internal/format"

// rebuildScript returns SQL that makes any set of sound rows satisfy the rules. It needs the table that
// [scanner.findIncompleteStreams] makes.
func rebuildScript() string {
	var dropGarbage, dropOrphans string
	for i := range format.Tables {
		t := &format.Tables[i]
		if t.PerNode { // a recovered file no longer matches the other files of its cluster
			dropGarbage += `DELETE FROM ` + t.Name + `;`
		}
		if t.IsSwept() {
			by := t.SweptBy()
			dropGarbage += `DELETE FROM ` + t.Name + ` WHERE ` + by + ` IN (SELECT t.` + by + ` FROM garbage g CROSS JOIN ` + t.Name + ` t
				ON t.` + by + ` BETWEEN g.first AND g.last WHERE g.heap = '` + t.Name + `');`
		}
		dropOrphans += `DELETE FROM ` + t.Name + ` AS t WHERE ` + t.IsOrphan() + `;`
	}
	// Garbage is deleted first, or it would be mistaken for messages that have lost their queue.
	return format.Expand(dropGarbage + `DELETE FROM garbage;` + sortMessages() + restoreOwners() + restoreNames + restoreSessions + splitLists + dropOrphans +
		format.AdvanceScript("main") + `;` + format.RecountScript() + `;` + restoreDeliveries + recountGroups + recountOriginRuns() + restoreOrigins)
}

// sortMessages returns SQL that moves the unsorted messages to the table message.
func sortMessages() string {
	return `INSERT OR IGNORE INTO message SELECT * FROM unsorted t WHERE ` + format.UnsortedCounts("main") + ` ORDER BY key; DELETE FROM unsorted;`
}

// restoreOwners returns SQL that gives a new lane or stream to the messages that have lost theirs. The new
// destination's id is meta.next_id plus the owner. next_id then moves past all such ids.
func restoreOwners() string {
	return `
INSERT OR IGNORE INTO meta VALUES (1, lower(hex(randomblob(16))), 1, unixepoch() * 1000, 0);
UPDATE meta SET next_id = 1 + max(next_id, ` + format.HighestID() + `);

INSERT INTO lane (owner, queue_id, priority, head, tail, stale_below, doubt_below, count, bytes, transient_count, transient_bytes)
SELECT owner, next_id + owner, 0, 0, 0, 0, 0, 0, 0, 0, 0 FROM (` + format.TableNamed("message").LostOwners() + `), meta;
DELETE FROM delivery WHERE $IS_IMPOSSIBLE_DELIVERY(delivery) OR $OWNER(key) IN (SELECT owner FROM lane WHERE queue_id > (SELECT next_id FROM meta));

INSERT INTO stream SELECT next_id + owner, owner, lower(hex(randomblob(16))),
  (SELECT $POSITION(min(key)) FROM entry WHERE key $OF_OWNER(owner)), 0, 0, 0, 0, 0, '0-0', '0-0'
FROM (` + format.TableNamed("entry").LostOwners() + `), meta;

UPDATE meta SET next_id = next_id + $OWNER_COUNT + 1;`
}

// restoreNames makes a row named recovered-N for each vhost and destination that has lost its row. A queue that has
// lost its options keeps its priorities.
const restoreNames = `
INSERT INTO vhost (id, name) SELECT DISTINCT vhost_id, 'recovered-' || vhost_id FROM (SELECT vhost_id FROM live_destination UNION SELECT vhost_id FROM live_exchange)
WHERE vhost_id NOT IN (SELECT id FROM vhost);
UPDATE vhost SET name = '/' WHERE id = (SELECT min(id) FROM vhost) AND name LIKE 'recovered-%' AND '/' NOT IN (SELECT name FROM vhost);
INSERT INTO vhost (id, name) SELECT next_id - 1, '/' FROM meta WHERE '/' NOT IN (SELECT name FROM vhost);

UPDATE destination SET options = coalesce((SELECT json_object('max-priority', max(priority)) FROM lane WHERE queue_id = id HAVING max(priority) > 0), '{}')
WHERE NOT json_valid(options);
DELETE FROM exchange WHERE NOT json_valid(options);
DELETE FROM policy WHERE NOT json_valid(options);
DELETE FROM list WHERE NOT json_valid(runs);
DELETE FROM destination WHERE ` + wrongKind + `;

INSERT INTO destination (id, vhost_id, name, kind, options) SELECT id, (SELECT id FROM vhost WHERE name = '/'), 'recovered-' || id, kind, options
FROM (SELECT queue_id AS id, 'queue' AS kind, json_object('max-priority', max(priority)) AS options FROM lane GROUP BY queue_id
  UNION SELECT id, 'stream', '{}' FROM stream UNION SELECT id, 'list', '{}' FROM list) WHERE id NOT IN (SELECT id FROM destination);`

// splitLists splits a list's runs where items are missing, and deletes the lists that are then empty. While no item
// is missing, key * step - position stays the same, so each value of that expression is one new run.
const splitLists = `
UPDATE list AS l SET (length, runs) = (SELECT coalesce(sum(n), 0), json_group_array(json_array(position, leftmost, rightmost)) FROM (
  SELECT count(*) AS n, min(position) AS position, iif(step > 0, min(key), max(key)) AS leftmost, iif(step > 0, max(key), min(key)) AS rightmost FROM (
    SELECT run, step, key, row_number() OVER (ORDER BY run, key * step) - 1 AS position FROM (
      SELECT r.key AS run, iif(r.value ->> 1 <= r.value ->> 2, 1, -1) AS step, i.key FROM $LIST_ITEMS))
  GROUP BY run, key * step - position ORDER BY 2));
DELETE FROM destination WHERE id IN (SELECT id FROM list WHERE length = 0);`

// restoreDeliveries brings back the pending messages whose delivery row was lost.
const restoreDeliveries = `
INSERT INTO delivery (key, last_key, time, deliveries)
SELECT m.key, m.key, m.time, m.deliveries + 1 FROM lane l CROSS JOIN message m ON m.key BETWEEN $KEY(l.owner, 0) AND $KEY(l.owner, l.head) - 1
WHERE m.key > coalesce((SELECT last_key FROM delivery WHERE key <= m.key ORDER BY key DESC LIMIT 1), 0);`

// recountGroups brings the named consumers, named publishers and groups of each stream into line with the rows that are
// left. Only in an incomplete stream is an offset beyond the end a sign of damage, since a client may store any offset.
const recountGroups = `
UPDATE consumer_offset SET next_offset = min(next_offset, (SELECT next_offset FROM stream WHERE id = stream_id)) WHERE stream_id IN incomplete;
DELETE FROM stream_publisher WHERE stream_id IN incomplete;
DELETE FROM group_pending WHERE NOT json_valid(entries);
UPDATE group_pending SET member_id = 0 WHERE member_id NOT IN (SELECT id FROM group_member);
UPDATE group_member AS m SET pending = (SELECT count(*) FROM group_pending p, json_each(p.entries) WHERE p.group_id = m.group_id AND p.member_id = m.id);
UPDATE consumer_group AS g SET released = (SELECT count(*) FROM group_pending p, json_each(p.entries) WHERE p.group_id = g.id AND p.member_id = 0);`

// recountOriginRuns returns SQL that makes an incomplete stream forget that it has received the entries which it has lost.
// They then show as gaps, and can be sent again. The runs become those of the entries that are left, with two exceptions:
// the runs of filtered origins stay, and so do those below an origin's oldest entry if the stream has been trimmed.
func recountOriginRuns() string {
	// An entry is in the set of runs of its era, "~identity@era", and in the set that covers all eras, "identity".
	identityOf := func(set string) string {
		return `substr(ltrim(` + set + `, '~'), 1, instr(ltrim(` + set + `, '~') || '@', '@') - 1)`
	}
	return `
CREATE TEMP TABLE received AS SELECT s.id AS target_id, k.value AS stream, e.origin_offset AS n, max(e.origin_time) AS time, e.origin AS name
FROM incomplete i CROSS JOIN stream s ON s.id = i.id CROSS JOIN entry e ON e.key $OF_OWNER(s.owner) AND e.origin_stream NOT NULL
CROSS JOIN json_each(json_array(e.origin_stream, '~' || e.origin_stream, ` + identityOf("e.origin_stream") + `)) k
WHERE EXISTS (SELECT 1 FROM origin_run WHERE target_id = s.id AND stream = k.value) GROUP BY 1, 2, 3;

CREATE TEMP TABLE oldest (target_id INTEGER, identity TEXT, n INTEGER, PRIMARY KEY (target_id, identity));
INSERT INTO oldest SELECT target_id, ` + identityOf("stream") + `, min(n) FROM received GROUP BY 1, 2;

UPDATE origin_run AS r SET last = iif((SELECT first_offset FROM stream WHERE id = r.target_id) = 0, -1,
  min(last, coalesce((SELECT n - 1 FROM oldest WHERE target_id = r.target_id AND identity = ` + identityOf("r.stream") + `), last)))
WHERE target_id IN incomplete AND NOT instr(stream, '?');
DELETE FROM origin_run WHERE last < first;

INSERT INTO origin_run (target_id, stream, first, last, time, name) SELECT target_id, stream, min(n), max(n), max(time), min(name)
FROM (SELECT *, row_number() OVER (PARTITION BY target_id, stream ORDER BY n) AS place FROM received) GROUP BY target_id, stream, n - place;
DROP TABLE received; DROP TABLE oldest;`
}

// restoreOrigins lists the origins that have runs and have lost their own row.
const restoreOrigins = `
INSERT OR IGNORE INTO origin SELECT target_id, name, target_id, stream, 0, NULL, 0 FROM origin_run ORDER BY time DESC, last DESC, stream DESC;`

// requireLogin makes every client log in.
const requireLogin = `INSERT INTO door SELECT unixepoch() * 1000 WHERE NOT EXISTS (SELECT 1 FROM door);`

// revokeAll takes every user's permissions away.
const revokeAll = `DELETE FROM permission;`
