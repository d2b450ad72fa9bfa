package format

// migrations[n] turns the tables of a file of format n+1 into those of the next. A released migration never
// changes. CONTRIBUTING.md says how to add one.
var migrations = [...]string{
	`CREATE TABLE deleted ( -- destinations and exchanges that no longer count, and whose rows are being removed a slice at a time
  first INTEGER PRIMARY KEY, -- their ids, first to last inclusive; ranges do not overlap
  last  INTEGER NOT NULL
) STRICT;

CREATE TABLE deleted_vhost ( -- the same for all the destinations and exchanges of a vhost, whose own row is gone
  id INTEGER PRIMARY KEY
) STRICT;

ALTER TABLE delivery ADD COLUMN state /* 'doubted', 'retry', or why they died if they wait to leave as dead letters */ TEXT;
ALTER TABLE delayed ADD COLUMN joined /* for a retry, the steady time from which its TTL runs */ INTEGER;
ALTER TABLE forward ADD COLUMN position /* for a rule that pulls a stream, where it goes on */ TEXT NOT NULL DEFAULT '';
CREATE INDEX delayed_retries ON delayed (target_id /* finds what a purge drops */) WHERE deliveries > 0;

CREATE TABLE delayed_count ( -- how many rows of delayed a target has; none with a count of 0
  target_id INTEGER PRIMARY KEY,
  count     INTEGER NOT NULL
) STRICT;
INSERT INTO delayed_count SELECT target_id, count(*) FROM delayed
WHERE target_id IN (SELECT id FROM destination UNION ALL SELECT id FROM exchange) GROUP BY target_id;

CREATE TABLE topic_permission ( -- the routing keys that a user may use on an exchange; without a row it may use all
  user_id  INTEGER NOT NULL,
  vhost_id INTEGER NOT NULL,
  exchange TEXT NOT NULL, -- a name; the exchange need not exist
  write    TEXT NOT NULL, -- as in permission, but searched for in a routing key, and with {username}, {vhost} and {client_id}
  read     TEXT NOT NULL,
  PRIMARY KEY (user_id, vhost_id, exchange)
) STRICT, WITHOUT ROWID;

CREATE TABLE mqtt_session ( -- its backlog is its queue, and its subscriptions are that queue's bindings
  id        INTEGER PRIMARY KEY, -- destination.id of the queue
  client_id TEXT NOT NULL,
  user      TEXT NOT NULL,       -- the only user who may resume it; empty: anyone
  expiry    INTEGER NOT NULL,    -- how many seconds it outlives its connection; 4294967295: for ever
  expires   INTEGER NOT NULL,    -- steady time; 0: its client is connected
  seen      INTEGER NOT NULL     -- when its client last connected or disconnected
) STRICT;

CREATE TABLE mqtt_packet ( -- an exchange of QoS 2 that is not finished
  session_id INTEGER NOT NULL,
  outbound   INTEGER NOT NULL, -- 1: the broker is the sender
  packet_id  INTEGER NOT NULL,
  state      TEXT NOT NULL,    -- 'received' awaits a PUBREL, 'sent' a PUBREC, and 'released' a PUBCOMP
  value      INTEGER NOT NULL, -- outbound, the message's position in the queue; else a CRC-32 of its key and body
  PRIMARY KEY (session_id, outbound, packet_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE mqtt_will ( -- the columns from time on are those of message
  key         INTEGER PRIMARY KEY, -- an id
  vhost_id    INTEGER NOT NULL,
  client_id   TEXT NOT NULL,
  user        TEXT NOT NULL,       -- whose rights it is published with; empty: the client did not log in
  delay       INTEGER NOT NULL,    -- seconds
  due         INTEGER NOT NULL,    -- steady time; 0: its client is connected
  time        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL,
  flags       INTEGER NOT NULL,
  exchange    TEXT,
  routing_key TEXT,
  properties  TEXT,
  headers     TEXT,
  body        BLOB NOT NULL
) STRICT;

CREATE TABLE mqtt_retained ( -- the retained message of a topic; the columns from time on are those of message
  key         INTEGER PRIMARY KEY, -- an id
  vhost_id    INTEGER NOT NULL,
  expires     INTEGER,             -- steady time; NULL: never
  time        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL,
  flags       INTEGER NOT NULL,
  exchange    TEXT,
  routing_key TEXT NOT NULL,
  properties  TEXT,
  headers     TEXT,
  body        BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX mqtt_retained_by_topic ON mqtt_retained (vhost_id, routing_key /* finds what a filter matches */);
CREATE INDEX mqtt_retained_by_expiry ON mqtt_retained (expires /* finds the expired */) WHERE expires IS NOT NULL;

CREATE TABLE mqtt_retained_count ( -- how many retained messages a vhost has; no row means 0
  vhost_id INTEGER PRIMARY KEY,
  count    INTEGER NOT NULL
) STRICT;

-- Format 1 kept this argument without acting on it. A client that declares its queue again must find the same options.
UPDATE destination SET options = json_set(options, '$."dead-letter-strategy"', arguments ->> 'x-dead-letter-strategy')
WHERE CASE WHEN json_valid(options) AND json_valid(arguments)
  THEN kind = 'queue' AND arguments ->> 'x-dead-letter-strategy' IN ('at-most-once', 'at-least-once') END;`,
}
