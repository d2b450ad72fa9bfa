package format

import (
	"slices"
	"strings"
)

// macros are the pieces of SQL that know how keys are packed and which rows count. @1 and @2 stand for a macro's
// arguments. The views in schema.sql say the same in plain SQL, and the tests compare the two.
//
// Some statements of the engines use macros. A cluster's log identifies a statement by its text, so the text of an
// existing macro must not change.
var macros = [...]struct{ name, sql string }{
	// Keys. KEY takes an owner and a position, and OWNER and POSITION take a key.
	{"KEY", `((@1 << 45) + @2)`},
	{"OWNER", `(@1 >> 45)`},
	{"POSITION", `(@1 & 0x1fffffffffff)`},
	{"LAST_KEY", `(@1 << 45) + 0x1fffffffffff`},
	// These follow a key, as in "key $OF_OWNER(s.owner)". FROM_POSITION takes an owner and its lowest position.
	{"OF_OWNER", `BETWEEN @1 << 45 AND $LAST_KEY(@1)`},
	{"FROM_POSITION", `BETWEEN (@1 << 45) + @2 AND $LAST_KEY(@1)`},
	{"OWNER_COUNT", `(1 << 18)`},

	// Queues. m is a row of message, l its row of lane, and d the queue's row of destination.
	{"IS_STALE", `(m.flags & 1 AND m.key < $KEY(l.owner, l.stale_below))`},
	// A message counts if it waits at or after the lane's head, or if a delivery row covers it.
	{"MESSAGE_COUNTS", `(m.key >= $KEY(l.owner, l.head) OR (SELECT last_key FROM delivery WHERE key <= m.key ORDER BY key DESC LIMIT 1) >= m.key)
		AND NOT $IS_STALE`},
	// The rows that a lane's counters cover, and what the four counters are for some rows.
	{"COUNTED_MESSAGES", `message m WHERE m.key BETWEEN $KEY(l.owner, l.head) AND $KEY(l.owner, l.tail) - 1 AND NOT $IS_STALE`},
	{"LANE_COUNTERS", `count(*), coalesce(sum(length(body)), 0),
		coalesce(sum(flags & 1), 0), coalesce(sum(length(body) * (flags & 1)), 0)`},
	// The same for rows that may be stale, and so must not be counted.
	{"COUNTERS_WITHOUT_STALE", `count(*) FILTER (WHERE NOT $IS_STALE) AS count, coalesce(sum(length(body) * (NOT $IS_STALE)), 0) AS bytes,
		coalesce(sum(flags & 1 AND NOT $IS_STALE), 0) AS transient_count, coalesce(sum(length(body) * (flags & 1 AND NOT $IS_STALE)), 0) AS transient_bytes`},
	// The top priority for [LaneRank].
	{"TOP_PRIORITY", `iif(d.options ->> 'type' = 'quorum', 5, coalesce(d.options ->> 'max-priority', 0))`},
	// The argument is a row of delivery.
	{"IS_IMPOSSIBLE_DELIVERY", `(@1.last_key - @1.key NOT BETWEEN 0 AND 255
		OR @1.state NOT IN ('doubted', 'retry', 'rejected', 'expired', 'maxlen', 'delivery_limit'))`},

	// Streams. e is a row of entry, and s its row of stream.
	{"COUNTED_ENTRIES", `entry e WHERE e.key BETWEEN $KEY(s.owner, s.first_offset) AND $KEY(s.owner, s.next_offset) - 1`},
	{"ENTRY_ID_PARTS", `coalesce(id_ms, time), id_seq`},
	{"ENTRY_ID", `printf('%u-%u', $ENTRY_ID_PARTS)`},
	{"ENTRY_FIRST_STORED", `coalesce(origin_time, time)`},

	// Lists. l is a row of list. This joins each of its runs r to the items i that count.
	{"LIST_ITEMS", `json_each(l.runs) r CROSS JOIN list_item i ON i.key BETWEEN min(r.value ->> 1, r.value ->> 2) AND max(r.value ->> 1, r.value ->> 2)`},
}

// Expand replaces each $NAME or $NAME(argument, …) in sql by the macro of that name. An argument has no comma, and
// needs brackets if it has an operator. Expand panics on an unknown name, so sql must not come from a user.
func Expand(sql string) string {
	for {
		// Expanding from the end means that the arguments hold no macro any more.
		start := strings.LastIndexByte(sql, '$')
		if start < 0 {
			return sql
		}
		rest := strings.TrimLeft(sql[start+1:], "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")
		name := sql[start+1 : len(sql)-len(rest)]
		i := slices.IndexFunc(macros[:], func(m struct{ name, sql string }) bool { return m.name == name })
		if i < 0 {
			panic("format: no macro is named $" + name)
		}
		text := macros[i].sql
		if strings.Contains(text, "@1") {
			end := closingBracket(rest)
			first, second, _ := strings.Cut(rest[1:end], ", ")
			text, rest = strings.ReplaceAll(strings.ReplaceAll(text, "@1", first), "@2", second), rest[end+1:]
		}
		sql = sql[:start] + text + rest
	}
}

// closingBracket returns the index of the bracket that closes the one at the start of text.
func closingBracket(text string) int {
	for i, depth := 0, 0; ; i++ {
		switch text[i] {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth == 0 {
			return i
		}
	}
}

// DueTime returns SQL for the wall time at which a row of delayed is due. database names the schema that holds the row.
func DueTime(database string) string {
	return `due - iif(due >= 1 << 62, 1 << 62, (SELECT skew FROM ` + database + `.meta))`
}

// SelectQueued returns a query of the messages that count in one lane, with keys from ?1 to ?2, in the order of their
// keys. The columns must include key, and may refer to a message as m.
func SelectQueued(columns string) string {
	from := func(table, condition string) string {
		return `SELECT ` + columns + ` FROM lane l CROSS JOIN ` + table + ` m WHERE l.owner = $OWNER(?1) AND m.key BETWEEN ?1 AND ?2 AND ` + condition
	}
	return Expand(from("message", `$MESSAGE_COUNTS`) + ` UNION ALL ` + from("unsorted", `m.key >= $KEY(l.owner, l.tail) AND NOT $IS_STALE`) + ` ORDER BY key`)
}

// UnsortedCounts returns an SQL condition that is true of a row t of unsorted unless it has been copied or dropped.
// database names the schema that holds the row.
func UnsortedCounts(database string) string {
	return Expand(`t.key >= coalesce((SELECT $KEY(owner, tail) FROM ` + database + `.lane WHERE owner = $OWNER(t.key)), 0)`)
}

// MessageStates are the values of the column state in the view queue_messages.
var MessageStates = [...]string{"ready", "unacked", "retry", "dead"}

// StateAndDeliveries returns SQL for two columns about a row m of message: an index into [MessageStates], and its count
// of deliveries. database names the schema that holds the row.
func StateAndDeliveries(database string) string {
	covering := ` FROM ` + database + `.delivery r WHERE r.key = (SELECT max(key) FROM ` + database + `.delivery WHERE key <= m.key) AND r.last_key >= m.key)`
	return `coalesce((SELECT CASE WHEN consumer NOT NULL THEN 1 WHEN coalesce(state, 'doubted') = 'doubted' THEN 0 WHEN state = 'retry' THEN 2 ELSE 3 END` +
		covering + `, 0), coalesce((SELECT r.deliveries` + covering + `, m.deliveries)`
}

// BodyAsJSON returns the SQL by which the views derive their column json from a body.
func BodyAsJSON(body string) string {
	return strings.ReplaceAll(`CASE WHEN json_valid(CAST(@ AS TEXT)) AND NOT instr(@, x'00') THEN CAST(@ AS TEXT) END`, "@", body)
}

// BodyAsText is BodyAsJSON for the column text. schema.sql explains it.
func BodyAsText(body string) string {
	return strings.ReplaceAll(`CASE WHEN instr(@, x'00') OR instr(' ' || @ || char(0), char(0)) != length(' ' || @) + 1
    OR replace(' ' || @, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(@) = length('' || @)
    OR '' || @ NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(@) > 16 AND substr(@, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || @, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || @, -n.value, 1)))))) THEN '' || @ END`, "@", body)
}
