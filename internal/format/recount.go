package format

// AdvanceScript returns SQL that moves the end of each lane and stream in the database main past the last row that
// it has in the database called source. A broker saves those ends only now and then.
func AdvanceScript(source string) string {
	return Expand(`
UPDATE main.lane AS l SET head = max(head,
  coalesce((SELECT $POSITION(max(last_key)) + 1 FROM ` + source + `.delivery WHERE key $OF_OWNER(l.owner)), 0));

UPDATE main.lane AS l SET tail = max(tail, head,
  coalesce((SELECT $POSITION(max(key)) + 1 FROM ` + source + `.message WHERE key $OF_OWNER(l.owner)), 0),
  coalesce((SELECT $POSITION(max(key)) + 1 FROM ` + source + `.unsorted WHERE key $OF_OWNER(l.owner)), 0));

UPDATE main.stream AS s
SET next_offset = $POSITION(e.key) + 1, entries_added = entries_added + $POSITION(e.key) + 1 - next_offset, last_id = $ENTRY_ID
FROM ` + source + `.entry e WHERE e.key = (SELECT max(key) FROM ` + source + `.entry WHERE key $FROM_POSITION(s.owner, s.next_offset))`)
}

// RecountScript returns SQL that works out the segments, and the counters of lanes, streams, and delayed and retained
// messages, from the rows. It is for a file that has lost some rows, and follows [AdvanceScript].
func RecountScript() string {
	return Expand(`
UPDATE lane AS l SET (count, bytes, transient_count, transient_bytes) = (SELECT $LANE_COUNTERS FROM $COUNTED_MESSAGES);

INSERT INTO segment SELECT $KEY(s.owner, s.first_offset), 0, 0, 0, '', '', 0, 0, (SELECT skew FROM meta) FROM stream s
WHERE NOT EXISTS (SELECT 1 FROM segment WHERE key BETWEEN $KEY(s.owner, 0) AND $KEY(s.owner, s.first_offset));

UPDATE segment AS g SET next_offset = coalesce((SELECT $POSITION(min(key)) FROM segment WHERE key > g.key AND key <= $LAST_KEY(s.owner)), s.next_offset)
FROM stream s WHERE s.owner = $OWNER(g.key);

UPDATE segment AS g SET (count, bytes, first_time, last_time, first_id, last_id) = (
  SELECT n, size, coalesce(first, 0), coalesce(last, 0),
    coalesce((SELECT $ENTRY_ID FROM entry WHERE key = low), ''), coalesce((SELECT $ENTRY_ID FROM entry WHERE key = high), '')
  FROM (SELECT count(*) AS n, coalesce(sum(length(body)), 0) AS size, min(time) AS first, max(time) AS last, min(key) AS low, max(key) AS high
    FROM entry WHERE key BETWEEN max(g.key, $KEY(s.owner, s.first_offset)) AND $KEY(s.owner, g.next_offset) - 1))
FROM stream s WHERE s.owner = $OWNER(g.key);

DELETE FROM segment WHERE count = 0;

UPDATE stream AS s SET (length, bytes, segments) =
  (SELECT coalesce(sum(g.count), 0), coalesce(sum(g.bytes), 0), count(*) FROM segment g WHERE key $OF_OWNER(s.owner));

DELETE FROM delayed_count;
INSERT INTO delayed_count SELECT target_id, count(*) FROM delayed GROUP BY target_id;
DELETE FROM mqtt_retained_count;
INSERT INTO mqtt_retained_count SELECT vhost_id, count(*) FROM mqtt_retained GROUP BY vhost_id`)
}
