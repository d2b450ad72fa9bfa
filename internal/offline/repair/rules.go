package repair

import (
	"cmp"
	"strings"

	"github.com/coney/coney/internal/format"
)

// rule is something that the rows of a sound file always satisfy.
type rule struct {
	problem string
	// broken is a query that gives an id for each place where the rule is broken. The id is that of the destination
	// concerned, if there is one. The query may use the macros of [format.Expand].
	broken string
}

// allRules returns the rules that follow from [format.Tables], and then the contentRules.
func allRules() []rule {
	all := []rule{{"its own row is missing, or would give out an id again", `SELECT 0 WHERE coalesce((SELECT next_id FROM meta), 0) <= ` + format.HighestID()}}
	for i := range format.Tables {
		t := &format.Tables[i]
		parents, subject := t.KeyedBy, "0"
		for _, parent := range t.Parents {
			parents, subject = append(parents, parent.Tables...), "t."+parent.Column
		}
		if len(parents) == 0 || t.OutlivesParents {
			continue
		}
		if t.LiveView != "" {
			subject = "t." + t.ID
		}
		all = append(all, rule{
			cmp.Or(orphanProblem(t.Name), "rows of table "+t.Name+" have lost their "+strings.Join(parents, " or ")),
			`SELECT DISTINCT ` + subject + ` FROM ` + t.Name + ` t WHERE ` + t.IsOrphan() + ` AND NOT ` + t.IsGarbage("main"),
		})
	}
	return append(all, contentRules...)
}

// orphanProblem describes, in an operator's words, the rows of a table that have lost their parent. It returns "" for a
// table that has no wording of its own.
func orphanProblem(table string) string {
	switch table {
	case "destination":
		return "its vhost is missing"
	case "lane", "stream", "list":
		return "a queue, stream or list has lost its name"
	case "binding":
		return "a binding has lost one of its ends"
	case "message", "unsorted":
		return "messages belong to no queue"
	case "entry":
		return "entries belong to no stream"
	}
	return ""
}

// wrongKind is true of a row of destination that the tables stream and list contradict.
const wrongKind = `kind NOT IN ('queue', 'stream', 'list') OR (kind = 'stream') != (id IN (SELECT id FROM stream)) OR (kind = 'list') != (id IN (SELECT id FROM list))`

var contentRules = []rule{
	{"its options cannot be read", `SELECT id FROM destination WHERE NOT json_valid(options)`},
	{"an exchange's options cannot be read", `SELECT 0 FROM exchange WHERE NOT json_valid(options)`},
	{"a policy cannot be read", `SELECT 0 FROM policy WHERE NOT json_valid(options)`},
	{"its kind does not match its rows", `SELECT id FROM destination WHERE ` + wrongKind},
	{"its counters do not match its messages", `SELECT queue_id FROM lane l
		WHERE (count, bytes) != (SELECT count(*), coalesce(sum(length(body)), 0) FROM $COUNTED_MESSAGES)`},
	{"its unsorted messages are not its newest", `SELECT queue_id FROM lane l
		WHERE (SELECT min(key) FROM unsorted WHERE key $FROM_POSITION(l.owner, l.tail)) <= (SELECT max(key) FROM message WHERE key $OF_OWNER(l.owner))`},
	{"its counters do not match its entries", `SELECT id FROM stream s
		WHERE (length, bytes) != (SELECT count(*), coalesce(sum(length(body)), 0) FROM $COUNTED_ENTRIES)`},
	{"its segments do not match its entries", `SELECT id FROM stream s
		WHERE length != (SELECT coalesce(sum(count), 0) FROM segment WHERE key $OF_OWNER(s.owner) AND next_offset > s.first_offset)`},
	{"its list of deliveries cannot be read", `SELECT queue_id FROM delivery JOIN lane ON owner = $OWNER(key) WHERE $IS_IMPOSSIBLE_DELIVERY(delivery)`},
	{"its count of delayed messages is wrong", `SELECT id FROM (SELECT id FROM live_destination UNION ALL SELECT id FROM live_exchange)
		WHERE coalesce((SELECT count FROM delayed_count WHERE target_id = id), 0) != (SELECT count(*) FROM delayed WHERE target_id = id)`},
	{"its count of retained messages is wrong", `SELECT 0 FROM vhost
		WHERE coalesce((SELECT count FROM mqtt_retained_count WHERE vhost_id = id), 0) != (SELECT count(*) FROM mqtt_retained WHERE vhost_id = id)`},
	{"its MQTT session is damaged", brokenSessions},
	{"an MQTT subscription is damaged, or has lost its session", `SELECT DISTINCT target_id FROM (` + brokenSubscriptions + `)`},
	{"items are missing", `SELECT id FROM list l WHERE CASE WHEN json_valid(runs) THEN length != (SELECT count(*) FROM $LIST_ITEMS) ELSE 1 END`},
	{"a group's counters do not match its pending entries", `SELECT stream_id FROM consumer_group g
		WHERE released + (SELECT coalesce(sum(pending), 0) FROM group_member WHERE group_id = g.id)
		!= (SELECT count(*) FROM group_pending p, json_each(CASE WHEN json_valid(p.entries) THEN p.entries END) WHERE p.group_id = g.id)`},
}
