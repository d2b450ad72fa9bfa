package format

// Tables lists every table of schema.sql, each after its parents. Snapshot, check, recover, the sweeper and the
// SQL console know the tables from this list. A test fails if a table, or a column that holds an id, is missing.
var Tables = []Table{
	{Name: "meta", Access: Public},
	{Name: "garbage", ID: "id", ListsDeletions: true},
	{Name: "deleted", Access: Public, ID: "last", ListsDeletions: true},
	{Name: "deleted_vhost", Access: Public, ID: "id", ListsDeletions: true},
	{Name: "paused"},
	{Name: "frozen", Access: Public},
	{Name: "omission", Access: Public},
	{Name: "replica", PerNode: true},

	{Name: "vhost", Access: Public, ID: "id"},
	{Name: "exchange", Access: Public, ID: "id", Parents: []Parent{inVhost}, LiveView: "live_exchange"},
	{Name: "destination", Access: Public, ID: "id", Parents: []Parent{inVhost}, LiveView: "live_destination"},
	{Name: "binding", Access: Public, ID: "id", Parents: []Parent{{"exchange_id", []string{"exchange"}}, ofTarget}},
	{Name: "policy", Access: Public, Parents: []Parent{inVhost}},

	{Name: "lane", Access: Public, Owner: "owner", Parents: []Parent{{"queue_id", destination}}},
	{Name: "message", Access: Public, KeyedBy: []string{"lane"}, Holds: Messages, FirstStored: "time", Sweep: Sweep{Size: "length(body)"}},
	{Name: "unsorted", Access: Public, KeyedBy: []string{"lane"}, Holds: Messages, FirstStored: "time", Sweep: Sweep{Size: "length(body)"}},
	{Name: "delivery", Access: Public, KeyedBy: []string{"lane"}, ErrorText: "error", Sweep: Sweep{Size: "0"}},
	{Name: "unique_key", KeyedBy: []string{"lane"}, Parents: []Parent{{"queue_id", destination}}, Sweep: Sweep{Size: "length(name)"}},
	{
		Name: "delayed", Access: Public, ID: "key", Parents: []Parent{ofTarget}, Holds: Messages, FirstStored: "time",
		Sweep: Sweep{Order: "target_id, key", Row: "key", Size: "length(body)"},
	},
	{Name: "delayed_count", Access: Public, Parents: []Parent{ofTarget}},
	{
		Name: "schedule", Access: Public, ID: "key", Parents: []Parent{inVhost}, Holds: Messages, HoldsCopies: true, OutsideDestinations: true,
		ErrorText: "error", Sweep: Sweep{Order: "key", Row: "key", Size: "length(body)"},
	},

	{Name: "stream", Access: Public, ID: "id", Owner: "owner", Parents: []Parent{{"id", destination}}},
	{Name: "segment", Access: Public, KeyedBy: []string{"stream"}, Sweep: Sweep{Size: "0"}},
	{Name: "entry", Access: Public, KeyedBy: []string{"stream"}, Holds: Messages, FirstStored: "$ENTRY_FIRST_STORED", Sweep: Sweep{Size: "length(body)"}},
	{Name: "era", Access: Public, KeyedBy: []string{"stream", "lane"}, Sweep: Sweep{Size: "0"}},
	{Name: "consumer_offset", Access: Public, Parents: []Parent{ofStream}},
	{
		Name: "stream_publisher", Access: Public, Parents: []Parent{ofStream}, RemembersMessages: true,
		Sweep: Sweep{Order: "stream_id, name", Row: "stream_id, name", Size: "length(name)"},
	},
	{Name: "consumer_group", Access: Public, ID: "id", Parents: []Parent{ofStream}},
	{Name: "group_member", Access: Public, ID: "id", Parents: []Parent{ofGroup}, Sweep: Sweep{Order: "id", Row: "id", Size: "length(name)"}},
	{Name: "group_pending", Access: Public, Parents: []Parent{ofGroup}, Sweep: Sweep{Order: "group_id, last_id", Row: "rowid", Size: "length(entries) * 8"}},
	{Name: "idempotence", ID: "scope", Parents: []Parent{ofStream}},
	{
		Name: "entry_token", Parents: []Parent{{"scope", []string{"idempotence"}}}, RemembersMessages: true,
		Sweep: Sweep{Order: "scope, producer, name", Row: "scope, producer, name", Size: "length(producer) + length(name)"},
	},

	{Name: "list", Access: Public, ID: "id", Owner: "$OWNER(next_right)", Parents: []Parent{{"id", destination}}},
	{Name: "list_item", Access: Public, KeyedBy: []string{"list"}, Holds: ListItems, Sweep: Sweep{Size: "length(body)"}},

	{Name: "dedup", Parents: []Parent{{"destination_id", destination}}, OutlivesParents: true, RemembersMessages: true},
	{Name: "producer", Parents: []Parent{inVhost}, OutlivesParents: true, RemembersMessages: true},
	{
		Name: "origin_run", Access: Public, Parents: []Parent{ofTarget},
		Sweep: Sweep{Order: "target_id, stream, first", Row: "target_id, stream, first", Size: "0"},
	},
	{Name: "origin", Access: Public, Parents: []Parent{ofTarget}, Sweep: Sweep{Order: "target_id, name", Row: "target_id, name", Size: "0"}},
	{Name: "origin_lease", Access: Public, ID: "id", PerNode: true},
	{
		Name: "latest_entry", Access: Public, ID: "key", Parents: []Parent{ofStream}, Holds: Messages, HoldsCopies: true, FirstStored: "$ENTRY_FIRST_STORED",
		Sweep: Sweep{Order: "stream_id, routing_key, origin", Row: "key", Size: "length(body)"},
	},
	{Name: "outbox", Access: Public, ID: "id", OutsideDestinations: true},
	{Name: "outbox_moved", Parents: []Parent{ofOutbox}, OutsideDestinations: true},
	{Name: "outbox_held", Access: Public, Parents: []Parent{ofOutbox}, ErrorText: "reason", OutsideDestinations: true},
	{Name: "forward", ID: "id", Parents: []Parent{{"source_id", []string{"destination", "exchange"}}}, ErrorText: "error"},
	{Name: "forward_login", Access: Secret, Parents: []Parent{{"forward_id", []string{"forward"}}}},

	{Name: "mqtt_session", Access: Public, ID: "id", Parents: []Parent{{"id", destination}}},
	{
		Name: "mqtt_packet", Access: Public, Parents: []Parent{{"session_id", []string{"mqtt_session"}}}, RemembersMessages: true,
		Sweep: Sweep{Order: "session_id, outbound, packet_id", Row: "session_id, outbound, packet_id", Size: "0"},
	},
	{Name: "mqtt_will", Access: Public, ID: "key", Parents: []Parent{inVhost}, Holds: Messages, FirstStored: "time", OutsideDestinations: true},
	{
		Name: "mqtt_retained", Access: Public, ID: "key", Parents: []Parent{inVhost}, Holds: Messages, FirstStored: "time", OutsideDestinations: true,
		Sweep: Sweep{Order: "vhost_id, routing_key", Row: "key", Size: "length(body)"},
	},

	{Name: "mqtt_retained_count", Parents: []Parent{inVhost}, OutsideDestinations: true},
	{Name: "door", Access: Secret},
	{Name: "user", Access: Secret, ID: "id"},
	{Name: "permission", Access: Secret, Parents: []Parent{ofUser, inVhost}},
	{Name: "topic_permission", Access: Secret, Parents: []Parent{ofUser, inVhost}},
	{Name: "token", Access: Secret, ID: "id", Parents: []Parent{ofUser}},
}

// The parents that several tables have.
var (
	destination = []string{"destination"}

	inVhost  = Parent{"vhost_id", []string{"vhost"}}
	ofTarget = Parent{"target_id", []string{"destination", "exchange"}}
	ofStream = Parent{"stream_id", []string{"stream"}}
	ofGroup  = Parent{"group_id", []string{"consumer_group"}}
	ofOutbox = Parent{"outbox_id", []string{"outbox"}}
	ofUser   = Parent{"user_id", []string{"user"}}
)
