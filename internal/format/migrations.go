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

ALTER TABLE vhost ADD COLUMN options /* JSON, named as in the line protocol */ TEXT NOT NULL DEFAULT '{}';
ALTER TABLE policy ADD COLUMN written /* JSON: the settings in RabbitMQ's words, if they were given so */ TEXT NOT NULL DEFAULT '';
ALTER TABLE delivery ADD COLUMN state /* 'doubted', 'retry', or why they died if they wait to leave as dead letters */ TEXT;
ALTER TABLE delivery ADD COLUMN error /* why their last attempt failed, if the consumer said so */ TEXT;
ALTER TABLE delayed ADD COLUMN joined /* for a retry, the steady time from which its TTL runs */ INTEGER;
ALTER TABLE delayed ADD COLUMN unique_key /* its header x-coney-unique, if it has one */ TEXT;
ALTER TABLE forward ADD COLUMN position /* for a rule that pulls a stream, where it goes on */ TEXT NOT NULL DEFAULT '';
CREATE INDEX lane_by_queue ON lane (queue_id /* finds the lanes of one queue */);
CREATE INDEX delayed_retries ON delayed (target_id /* finds what a purge drops */) WHERE deliveries > 0;
CREATE INDEX delayed_by_unique_key ON delayed (target_id, unique_key /* finds a job */) WHERE unique_key IS NOT NULL;

CREATE TABLE unsorted ( -- the newest messages of queues that are written together, until they are copied to message; its columns are the same
  key         INTEGER NOT NULL, -- a row counts only at or above its lane's tail; one below has been copied or dropped
  time        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL,
  skew        INTEGER NOT NULL DEFAULT 0,
  deliveries  INTEGER NOT NULL DEFAULT 0,
  flags       INTEGER NOT NULL,
  exchange    TEXT,
  routing_key TEXT,
  properties  TEXT,
  headers     TEXT,
  body        BLOB NOT NULL
) STRICT;
CREATE INDEX unsorted_by_key ON unsorted (key /* finds the messages of one lane */);

CREATE TABLE unique_key ( -- finds a queue's message by its header x-coney-unique; a row counts only while that message waits or runs
  key      INTEGER PRIMARY KEY, -- of the message
  queue_id INTEGER NOT NULL,
  name     TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX unique_key_by_name ON unique_key (queue_id, name /* finds a job */);

CREATE TABLE omission ( -- what a snapshot has left out; a thaw keeps these rows
  kind   TEXT NOT NULL,    -- 'path' or 'header': it was redacted from this number of messages; 'unparsed': this number were left out instead;
                           -- 'filter', 'span': messages were chosen by content, or by age; 'offset', 'time': a later snapshot goes on from this number
  name   TEXT NOT NULL,    -- the JSON path or the header; for 'offset', the stream's identity; else empty
  number INTEGER NOT NULL,
  PRIMARY KEY (kind, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE stream_publisher ( -- a named publisher of RabbitMQ's stream protocol; it is kept for as long as its stream
  stream_id INTEGER NOT NULL,
  name      TEXT NOT NULL,
  sequence  INTEGER NOT NULL, -- the highest publishing id that was stored; unsigned
  PRIMARY KEY (stream_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE schedule ( -- publishes a message again and again; the columns from time on are those of message
  key         INTEGER PRIMARY KEY, -- an id
  vhost_id    INTEGER NOT NULL,
  name        TEXT NOT NULL,
  cron        TEXT NOT NULL,
  options     TEXT NOT NULL,       -- JSON, named as in the line protocol
  next_run    INTEGER NOT NULL,    -- wall time; it changes in the transaction that publishes the message; 0: never
  last_run    INTEGER NOT NULL,    -- wall time; 0: it has not run
  planned     INTEGER NOT NULL,    -- the wall time at which next_run was chosen
  error       TEXT NOT NULL,       -- why the last try to publish failed, or empty
  time        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL,
  flags       INTEGER NOT NULL,
  exchange    TEXT,
  routing_key TEXT,                -- without an exchange, the name of a queue or a stream
  properties  TEXT,
  headers     TEXT,
  body        BLOB NOT NULL
) STRICT;

CREATE TABLE outbox ( -- the table coney_outbox in an app's own file, whose rows the broker publishes
  id             INTEGER PRIMARY KEY,
  identity       TEXT NOT NULL,    -- from the table coney_outbox_identity in that file
  file           TEXT NOT NULL,    -- its last path; empty: another outbox has taken that path
  last_row       INTEGER NOT NULL, -- the id and the token of the last row that was read
  last_token     INTEGER NOT NULL,
  last_is_new    INTEGER NOT NULL, -- 1: that row had not been read before, so neither have the rows after it
  moved          INTEGER NOT NULL, -- how many rows it has in outbox_moved
  held           INTEGER NOT NULL, -- and in outbox_held
  horizon_from   INTEGER NOT NULL, -- the rows that outbox_moved has forgotten were created from this time
  horizon_to     INTEGER NOT NULL, -- up to this one,
  horizon_to_row INTEGER NOT NULL, -- at which the last had this id
  horizon_top    INTEGER NOT NULL  -- the highest id among them; 0: none is forgotten
) STRICT;

CREATE TABLE outbox_moved ( -- a recent row of an outbox that has been published
  outbox_id INTEGER NOT NULL,
  created   INTEGER NOT NULL, -- this column and the next two are the row's created, id and token
  app_row   INTEGER NOT NULL,
  token     INTEGER NOT NULL,
  PRIMARY KEY (outbox_id, created, app_row, token)
) STRICT, WITHOUT ROWID;

CREATE TABLE outbox_held ( -- a row of an outbox that has been read, and could not be published
  outbox_id INTEGER NOT NULL,
  app_row   INTEGER NOT NULL,
  token     INTEGER NOT NULL,
  waits_for TEXT NOT NULL,    -- a queue or an exchange, whose later rows wait too; empty: the row itself is at fault
  reason    TEXT NOT NULL,
  time      INTEGER NOT NULL, -- since when it has had this reason
  PRIMARY KEY (outbox_id, app_row, token)
) STRICT, WITHOUT ROWID;
CREATE INDEX outbox_held_in_line ON outbox_held (outbox_id, waits_for, app_row /* finds the rows that go first */);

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

ALTER TABLE token ADD COLUMN ends_with_password /* 1: it is revoked when the user's password changes */ INTEGER NOT NULL DEFAULT 0;
ALTER TABLE user ADD COLUMN origin /* the only origin that it may write as; empty: any */ TEXT NOT NULL DEFAULT '';

CREATE TABLE origin ( -- a device or a file, by its name, that a target has had a link or a message from
  target_id INTEGER NOT NULL, -- a destination or an exchange
  name      TEXT NOT NULL,    -- as entry.origin
  via       INTEGER NOT NULL, -- target_id, or the exchange that routed its last message here, whose row then says more; 0: not listed
  runs      TEXT NOT NULL,    -- the origin_run.stream that has its newest message; empty: none
  heard     INTEGER NOT NULL, -- when its connection last sent anything; 0: it never connected
  lag       INTEGER,          -- how many messages it then had left to send; NULL: not known
  lease     INTEGER NOT NULL, -- it is connected if this is origin_lease.id
  PRIMARY KEY (target_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE origin_lease ( -- has a row while any origin is connected; a start deletes it, and a snapshot leaves it out
  id      INTEGER PRIMARY KEY,
  expires INTEGER NOT NULL -- a broker that runs renews it before this time
) STRICT;

CREATE TABLE latest_entry ( -- a copy of the newest entry of one key and origin, if the stream has the option latest; other columns as in entry
  key           INTEGER PRIMARY KEY, -- an id
  stream_id     INTEGER NOT NULL,
  entry_offset  INTEGER NOT NULL,    -- the stream may no longer have the entry
  time          INTEGER NOT NULL,
  checksum      INTEGER NOT NULL,    -- as in message
  entry_id      TEXT NOT NULL,       -- as ms-seq
  flags         INTEGER NOT NULL,    -- never 4
  exchange      TEXT,
  routing_key   TEXT NOT NULL,
  properties    TEXT,
  headers       TEXT,
  origin        TEXT NOT NULL,       -- empty: none
  origin_stream TEXT,
  origin_offset INTEGER,
  origin_time   INTEGER,
  body          BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX latest_entry_by_key ON latest_entry (stream_id, routing_key, origin /* finds what a pattern matches */);

INSERT INTO origin SELECT target_id, name, target_id, stream, 0, NULL, 0
FROM (SELECT *, row_number() OVER (PARTITION BY target_id, name ORDER BY time DESC, last DESC, stream DESC) AS place FROM origin_run)
WHERE place = 1 AND target_id IN (SELECT id FROM destination UNION ALL SELECT id FROM exchange);

-- Format 1 kept this argument without acting on it. A client that declares its queue again must find the same options.
UPDATE destination SET options = json_set(options, '$."dead-letter-strategy"', arguments ->> 'x-dead-letter-strategy')
WHERE CASE WHEN json_valid(options) AND json_valid(arguments)
  THEN kind = 'queue' AND arguments ->> 'x-dead-letter-strategy' IN ('at-most-once', 'at-least-once') END;`,
}
