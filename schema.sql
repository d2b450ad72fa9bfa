-- The coney file, format 2 (PRAGMA application_id is 0x636f6e79, "cony"; user_version is the format).
--
-- Read it through the views, which keep their names and columns in every release. The tables are
-- internal to the broker: change nothing in them, and never write while a broker has the file open.
--
-- Times are Unix milliseconds. Deadlines are "steady" times, on a clock that does not jump when the
-- wall clock is set. A steady time is the wall time plus the skew, which changes to cancel each jump.
--
-- A "key" packs an owner (18 bits) and a position (45 bits) as (owner << 45) + position, so that the
-- rows of one queue or stream lie together, in order, with no index. Every other id comes from
-- meta.next_id, and is never used twice in a file.
--
-- Comments stand inside the statements, where the .schema command of sqlite3 shows them.

CREATE TABLE meta ( -- exactly one row
  id       INTEGER PRIMARY KEY CHECK (id = 1),
  identity TEXT NOT NULL,    -- random; identifies this file
  next_id  INTEGER NOT NULL, -- the next id to give out
  clock    INTEGER NOT NULL, -- the wall time when this row was last written
  skew     INTEGER NOT NULL  -- steady time minus wall time at that moment
) STRICT;

CREATE TABLE garbage ( -- rows that no longer count, and are being deleted a slice at a time
  id    INTEGER PRIMARY KEY,
  heap  TEXT NOT NULL,    -- the name of their table
  first INTEGER NOT NULL, -- their keys or their parents' ids, first to last inclusive
  last  INTEGER NOT NULL
) STRICT;

CREATE TABLE deleted ( -- destinations and exchanges that no longer count, and whose rows are being removed a slice at a time
  first INTEGER PRIMARY KEY, -- their ids, first to last inclusive; ranges do not overlap
  last  INTEGER NOT NULL
) STRICT;

CREATE TABLE deleted_vhost ( -- a deleted vhost whose destinations and exchanges are still being removed
  id INTEGER PRIMARY KEY
) STRICT;

CREATE TABLE vhost ( -- a namespace that shares nothing with the others
  id      INTEGER PRIMARY KEY,
  name    TEXT NOT NULL,
  options TEXT NOT NULL DEFAULT '{}' -- JSON, named as in the line protocol
) STRICT;

CREATE TABLE exchange ( -- the default exchange, whose name is empty, has no row
  id       INTEGER PRIMARY KEY,
  vhost_id INTEGER NOT NULL,
  name     TEXT NOT NULL,
  options  TEXT NOT NULL, -- JSON, named as in the line protocol
  arguments TEXT NOT NULL DEFAULT '{}' -- JSON: as declared over AMQP; only options have an effect
) STRICT;

CREATE TABLE destination ( -- a queue, a stream or a list; they share the names of a vhost
  id       INTEGER PRIMARY KEY,
  vhost_id INTEGER NOT NULL,
  name     TEXT NOT NULL,
  kind     TEXT NOT NULL, -- 'queue', 'stream' or 'list'
  options  TEXT NOT NULL, -- JSON, named as in the line protocol
  arguments TEXT NOT NULL DEFAULT '{}', -- as in exchange
  implicit INTEGER NOT NULL DEFAULT 0, -- 1: a Redis client's write created it, and FLUSHDB removes it
  expires  INTEGER NOT NULL DEFAULT 0  -- steady time at which it is deleted; 0: never
) STRICT;

CREATE TABLE binding (
  id             INTEGER PRIMARY KEY,
  exchange_id    INTEGER NOT NULL,
  target_id      INTEGER NOT NULL, -- a destination or another exchange
  routing_key    TEXT NOT NULL,
  arguments      TEXT NOT NULL,    -- JSON
  argument_types TEXT NOT NULL     -- as "header-types" in message.properties
) STRICT;

CREATE TABLE policy ( -- settings for the queues, streams and exchanges whose names match; their own rows keep what was declared
  vhost_id INTEGER NOT NULL,
  name     TEXT NOT NULL,
  pattern  TEXT NOT NULL, -- a regular expression
  options  TEXT NOT NULL, -- JSON, named as in the line protocol
  written  TEXT NOT NULL DEFAULT '', -- JSON: the settings in RabbitMQ's words, if they were given so
  PRIMARY KEY (vhost_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE lane ( -- the messages of one priority in one queue
  owner       INTEGER PRIMARY KEY,
  queue_id    INTEGER NOT NULL,
  priority    INTEGER NOT NULL,
  head        INTEGER NOT NULL, -- a message below this position counts only if a delivery row covers it
  tail        INTEGER NOT NULL, -- the counters cover head to tail - 1; later rows are counted at start
  stale_below INTEGER NOT NULL, -- a transient message below this position was lost in a restart
  doubt_below INTEGER NOT NULL, -- a message below this position may have been delivered, even with no delivery row
  count       INTEGER NOT NULL,
  bytes       INTEGER NOT NULL, -- of bodies
  transient_count INTEGER NOT NULL, -- the part of count and bytes that a restart drops
  transient_bytes INTEGER NOT NULL
) STRICT;
CREATE INDEX lane_by_queue ON lane (queue_id /* finds the lanes of one queue */);

CREATE TABLE message ( -- a message in a queue; an acknowledgement deletes it
  key         INTEGER PRIMARY KEY, -- (lane.owner << 45) + position
  time        INTEGER NOT NULL,    -- when it joined the queue
  checksum    INTEGER NOT NULL,    -- CRC-32C of the time and the columns from flags to the end
  skew        INTEGER NOT NULL DEFAULT 0, -- time + skew is the steady time from which its TTL runs, also after a retry
  deliveries  INTEGER NOT NULL DEFAULT 0, -- how many it had before it got this position; a retry can move it
  flags       INTEGER NOT NULL,    -- 1: transient; 2: the body is a field list; 4: the routing key is the queue's name;
                                   -- 8, 16: a stream client sent the body as a lone AMQP 1.0 data section, with a length of 1 or 4 bytes
  exchange    TEXT,                -- NULL: the default exchange
  routing_key TEXT,                -- NULL: empty, or see flag 4
  properties  TEXT,                -- JSON or NULL; "header-types" has an AMQP type letter for each header value, depth first;
                                   -- "amqp-1.0" has, in base64, the other sections that a stream client sent
  headers     TEXT,                -- JSON or NULL
  body        BLOB NOT NULL
) STRICT;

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

CREATE TABLE delivery ( -- a run of a queue's messages that were delivered or are held back; acknowledged ones are deleted from message
  key        INTEGER PRIMARY KEY, -- of the first message
  last_key   INTEGER NOT NULL,
  consumer   TEXT,                -- NULL: no consumer holds them
  time       INTEGER NOT NULL,    -- of the last delivery, or when they were held back
  deliveries INTEGER NOT NULL,    -- how many attempts each has had
  state      TEXT,                -- NULL; 'doubted': a consumer may have made an attempt that was not counted;
                                  -- 'retry': they wait for a retry; else the reason why they wait to be dead-lettered
  error      TEXT                 -- why their last attempt failed, if the consumer said so
) STRICT;

CREATE TABLE unique_key ( -- finds a queue's message by its header x-coney-unique; a row counts only while that message waits or runs
  key      INTEGER PRIMARY KEY, -- of the message
  queue_id INTEGER NOT NULL,
  name     TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX unique_key_by_name ON unique_key (queue_id, name /* finds a job */);

CREATE TABLE delayed ( -- a message that waits for its time; the columns from time to body are those of message
  key         INTEGER PRIMARY KEY, -- an id
  target_id   INTEGER NOT NULL,    -- a destination, or an exchange that routes it when it is due
  due         INTEGER NOT NULL,    -- steady time; or, if it was published for a date and time, 2^62 + that wall time
  time        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL,
  deliveries  INTEGER NOT NULL,
  flags       INTEGER NOT NULL,
  exchange    TEXT,
  routing_key TEXT,
  properties  TEXT,
  headers     TEXT,
  body        BLOB NOT NULL,
  joined      INTEGER, -- for a retry, the steady time from which its TTL runs
  unique_key  TEXT     -- its header x-coney-unique, if it has one
) STRICT;
CREATE INDEX delayed_by_due ON delayed (due /* finds what is due next */);
CREATE INDEX delayed_by_target ON delayed (target_id /* lists and drops the messages of one target */);
CREATE INDEX delayed_retries ON delayed (target_id /* finds what a purge drops */) WHERE deliveries > 0;
CREATE INDEX delayed_by_unique_key ON delayed (target_id, unique_key /* finds a job */) WHERE unique_key IS NOT NULL;

CREATE TABLE delayed_count ( -- how many delayed messages a target has; no row means 0
  target_id INTEGER PRIMARY KEY,
  count     INTEGER NOT NULL
) STRICT;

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

CREATE TABLE stream ( -- the counters of a stream, as of next_offset; later entries are counted at start
  id             INTEGER PRIMARY KEY, -- destination.id
  owner          INTEGER NOT NULL,
  identity       TEXT NOT NULL,    -- random; differs between two streams of the same name
  first_offset   INTEGER NOT NULL, -- entries below it no longer count
  next_offset    INTEGER NOT NULL,
  length         INTEGER NOT NULL,
  bytes          INTEGER NOT NULL, -- of bodies
  segments       INTEGER NOT NULL,
  entries_added  INTEGER NOT NULL,
  last_id        TEXT NOT NULL,    -- the highest id given out, as ms-seq
  max_deleted_id TEXT NOT NULL     -- the highest id that XDEL or the like has deleted; not by trimming
) STRICT;

CREATE TABLE segment ( -- a run of a stream's entries; retention drops whole segments, and within one, times never go back
  key         INTEGER PRIMARY KEY, -- of the first entry that it had
  next_offset INTEGER NOT NULL,    -- one past its last entry
  count       INTEGER NOT NULL,
  bytes       INTEGER NOT NULL,
  first_id    TEXT NOT NULL,
  last_id     TEXT NOT NULL,
  first_time  INTEGER NOT NULL,
  last_time   INTEGER NOT NULL,
  skew        INTEGER NOT NULL     -- steady time minus time, for all its entries
) STRICT;

CREATE TABLE entry ( -- an entry in a stream; the columns without a comment are those of message
  key         INTEGER PRIMARY KEY, -- (stream.owner << 45) + offset
  time        INTEGER NOT NULL,
  checksum    INTEGER NOT NULL,    -- covers the id too
  id_ms       INTEGER,             -- the id's first part; NULL: the same as time
  id_seq      INTEGER NOT NULL,    -- its second part; both parts are unsigned
  flags       INTEGER NOT NULL,
  exchange    TEXT,
  routing_key TEXT,
  properties  TEXT,
  headers     TEXT,
  origin        TEXT,    -- these four are NULL unless it was merged, imported or forwarded; the device or file that first stored it
  origin_stream TEXT,    -- the identity of its first queue or stream, then @ and the era.name if there is one
  origin_offset INTEGER, -- its offset there
  origin_time   INTEGER, -- when it was stored there
  body        BLOB NOT NULL
) STRICT;

CREATE TABLE era ( -- a run of rows that one copy of this file added in one boot, to a stream or to a lane that is forwarded
  key  INTEGER PRIMARY KEY, -- of the first row; the run ends where the owner's next era starts
  name TEXT NOT NULL        -- differs from that of rows which another copy has added at the same positions
) STRICT;

CREATE TABLE consumer_offset ( -- where a named consumer of a stream resumes
  stream_id   INTEGER NOT NULL,
  name        TEXT NOT NULL,
  next_offset INTEGER NOT NULL, -- it has acknowledged everything below
  PRIMARY KEY (stream_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE stream_publisher ( -- a named publisher of RabbitMQ's stream protocol; it is kept for as long as its stream
  stream_id INTEGER NOT NULL,
  name      TEXT NOT NULL,
  sequence  INTEGER NOT NULL, -- the highest publishing id that was stored; unsigned
  PRIMARY KEY (stream_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE consumer_group ( -- consumers that share the entries of a stream
  id           INTEGER PRIMARY KEY,
  stream_id    INTEGER NOT NULL,
  name         TEXT NOT NULL,
  last_id      TEXT NOT NULL,    -- the last entry handed out
  entries_read INTEGER NOT NULL, -- -1: not known
  released     INTEGER NOT NULL  -- pending entries that no member holds
) STRICT;

CREATE TABLE group_member (
  id       INTEGER PRIMARY KEY,
  group_id INTEGER NOT NULL,
  name     TEXT NOT NULL,
  pending  INTEGER NOT NULL,
  seen     INTEGER NOT NULL, -- steady time of its last request
  active   INTEGER NOT NULL, -- steady time when it last got an entry; -1: never
  unnamed  INTEGER NOT NULL  -- 1: the broker named it, and deletes it when its connection closes
) STRICT;

CREATE TABLE group_pending ( -- a run of entries that a group handed out and that are not acknowledged
  group_id   INTEGER NOT NULL,
  last_id    BLOB NOT NULL,    -- of the run, as two big-endian 64-bit numbers; runs do not overlap
  member_id  INTEGER NOT NULL, -- 0: released, for any member to claim
  delivered  INTEGER NOT NULL, -- steady time
  turn       INTEGER NOT NULL, -- orders runs that were delivered or released at the same time
  deliveries INTEGER NOT NULL,
  entries    TEXT NOT NULL     -- JSON: each entry's id and offset; an entry may have been deleted since
) STRICT;
CREATE UNIQUE INDEX group_pending_by_id ON group_pending (group_id, last_id /* finds an entry */);
CREATE INDEX group_pending_by_member ON group_pending (group_id, member_id, last_id /* rereads a member's entries */);
CREATE INDEX group_pending_by_age ON group_pending (group_id, delivered, turn, last_id /* finds the longest idle */);

CREATE TABLE idempotence ( -- how a stream treats XADD IDMP; a stream that has never had such an XADD has no row
  stream_id    INTEGER PRIMARY KEY,
  scope        INTEGER NOT NULL, -- the id in entry_token.scope; a new id forgets all the tokens
  seconds      INTEGER NOT NULL, -- how long a token counts
  per_producer INTEGER NOT NULL, -- how many of one producer's tokens are kept
  added        INTEGER NOT NULL, -- entries that came with a token
  duplicates   INTEGER NOT NULL  -- entries that were dropped as duplicates
) STRICT;

CREATE TABLE entry_token ( -- a producer's own name for an entry that it added
  scope    INTEGER NOT NULL,
  producer BLOB NOT NULL,
  name     BLOB NOT NULL,
  turn     INTEGER NOT NULL, -- counts the producer's tokens
  time     INTEGER NOT NULL, -- steady time
  entry_id TEXT NOT NULL,
  PRIMARY KEY (scope, producer, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX entry_token_by_turn ON entry_token (scope, producer, turn /* finds a producer's oldest */);
CREATE INDEX entry_token_by_time ON entry_token (scope, time /* finds the expired */);

CREATE TABLE list ( -- the order of a list's items; an empty list is deleted
  id          INTEGER PRIMARY KEY, -- destination.id
  length      INTEGER NOT NULL,
  next_right  INTEGER NOT NULL, -- the key for the next push on the right; keys rise at both ends
  next_left   INTEGER NOT NULL,
  next_middle INTEGER NOT NULL, -- the key for the next item that is inserted, or moved to join runs
  runs        TEXT NOT NULL     -- JSON, left to right: [index, leftmost key, rightmost key] of each run of consecutive keys
) STRICT;

CREATE TABLE list_item ( -- a value in a list; it counts only while one of list.runs covers it
  key      INTEGER PRIMARY KEY, -- (owner << 45) + position
  time     INTEGER NOT NULL,    -- when it was pushed or set
  checksum INTEGER NOT NULL,    -- CRC-32C of the body
  body     BLOB NOT NULL
) STRICT;

CREATE TABLE dedup ( -- a deduplication id that a destination has seen
  destination_id INTEGER NOT NULL,
  dedup_id       TEXT NOT NULL,
  expires        INTEGER NOT NULL, -- steady time; later publishes delete expired rows
  entry_offset   INTEGER NOT NULL, -- what the first publish was told; -1 unless it joined a stream
  entry_id       TEXT NOT NULL,
  PRIMARY KEY (destination_id, dedup_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX dedup_by_expiry ON dedup (expires /* finds the expired */);

CREATE TABLE producer ( -- how far a publisher that numbers its messages has got
  vhost_id INTEGER NOT NULL,
  name     TEXT NOT NULL,
  seq      INTEGER NOT NULL,
  expires  INTEGER NOT NULL, -- steady time
  PRIMARY KEY (vhost_id, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX producer_by_expiry ON producer (expires /* finds the expired */);

CREATE TABLE origin_run ( -- consecutive messages of one origin that a target has received; repeats are dropped
  target_id INTEGER NOT NULL, -- a destination or an exchange
  stream    TEXT NOT NULL,    -- as entry.origin_stream, after a ~ if its offsets may have gaps, as an era's do; without an era it covers all eras
  first     INTEGER NOT NULL, -- offsets, inclusive
  last      INTEGER NOT NULL,
  time      INTEGER NOT NULL, -- their latest original time; a message with a later time is new, even at one of these offsets
  name      TEXT NOT NULL,    -- as entry.origin
  PRIMARY KEY (target_id, stream, first)
) STRICT, WITHOUT ROWID;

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

CREATE TABLE forward ( -- a rule that pushes to another broker, or pulls from one; a pushed stream has its position as the consumer "forward:NAME"
  id         INTEGER PRIMARY KEY,
  source_id  INTEGER NOT NULL, -- a destination; for a rule that pulls, the destination or exchange that gets the messages
  url        TEXT NOT NULL,    -- without the password
  options    TEXT NOT NULL,    -- JSON, named as in the line protocol
  identity   TEXT NOT NULL,    -- random, and empty until the first link; a pushed queue's messages have it as origin_stream
  error      TEXT NOT NULL,    -- the last failure, or empty
  error_time INTEGER NOT NULL,
  position   TEXT NOT NULL DEFAULT '' -- for a rule that pulls a stream, where it goes on, in the remote broker's terms
) STRICT;

CREATE TABLE forward_login ( -- a credential, which a snapshot leaves out
  forward_id INTEGER PRIMARY KEY,
  password   TEXT NOT NULL
) STRICT;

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

CREATE TABLE door ( -- has a row once a user has been added; a snapshot leaves out this table and the next four
  shut INTEGER NOT NULL -- since this time, every client must log in
) STRICT;

CREATE TABLE user (
  id            INTEGER PRIMARY KEY,
  name          TEXT NOT NULL,
  password_hash TEXT NOT NULL, -- $argon2id$… as in the PHC string format; $sha256$, $sha512$ or $md5$ and RabbitMQ's hash; or empty: none
  tags          TEXT NOT NULL, -- separated by spaces; "administrator" has all rights
  origin        TEXT NOT NULL DEFAULT '' -- the only origin that it may write as; empty: any
) STRICT;

CREATE TABLE permission ( -- what a user may do in a vhost; without a row it has no access
  user_id   INTEGER NOT NULL,
  vhost_id  INTEGER NOT NULL,
  configure TEXT NOT NULL, -- each is a regular expression that is searched for in a name; empty: none
  write     TEXT NOT NULL,
  read      TEXT NOT NULL,
  PRIMARY KEY (user_id, vhost_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE topic_permission ( -- the routing keys that a user may use on an exchange; without a row it may use all
  user_id  INTEGER NOT NULL,
  vhost_id INTEGER NOT NULL,
  exchange TEXT NOT NULL, -- a name; the exchange need not exist
  write    TEXT NOT NULL, -- as in permission, but searched for in a routing key, and with {username}, {vhost} and {client_id}
  read     TEXT NOT NULL,
  PRIMARY KEY (user_id, vhost_id, exchange)
) STRICT, WITHOUT ROWID;

CREATE TABLE token ( -- another way to log in as a user
  id      INTEGER PRIMARY KEY,
  user_id INTEGER NOT NULL,
  name    TEXT NOT NULL,
  hash    BLOB NOT NULL,    -- SHA-256 of the token
  created INTEGER NOT NULL,
  expires INTEGER NOT NULL, -- steady time; 0: never
  ends_with_password INTEGER NOT NULL DEFAULT 0 -- 1: it is revoked when the user's password changes
) STRICT;

CREATE TABLE paused ( -- has a row after an idle server has exited; the next start then keeps what is transient
  id   INTEGER PRIMARY KEY CHECK (id = 1),
  time INTEGER NOT NULL
) STRICT;

CREATE TABLE frozen ( -- a snapshot has one row until it is thawed; meanwhile nothing expires or is forwarded
  id      INTEGER PRIMARY KEY CHECK (id = 1),
  time    INTEGER NOT NULL, -- when it was taken
  next_id INTEGER NOT NULL  -- delayed messages with lower ids stay delayed
) STRICT;

CREATE TABLE omission ( -- what a snapshot has left out; a thaw keeps these rows
  kind   TEXT NOT NULL,    -- 'path' or 'header': it was redacted from this number of messages; 'unparsed': this number were left out instead;
                           -- 'filter', 'span': messages were chosen by content, or by age; 'offset', 'time': a later snapshot goes on from this number
  name   TEXT NOT NULL,    -- the JSON path or the header; for 'offset', the stream's identity; else empty
  number INTEGER NOT NULL,
  PRIMARY KEY (kind, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE replica ( -- the file of a cluster's member has one row, and then only its node may write to it
  id        INTEGER PRIMARY KEY CHECK (id = 1),
  node      INTEGER NOT NULL, -- random; differs between two nodes of the same name
  name      TEXT NOT NULL,
  log_index INTEGER NOT NULL, -- the last entry of the cluster's log whose writes the file holds
  log_term  INTEGER NOT NULL
) STRICT;

-- The views. In each, time is UTC text that compares with datetime(), and time_ms is the same as a
-- number. json is the body if that is JSON, else NULL. CROSS JOIN fixes the order of a join, so
-- that selecting one queue or stream reads only its rows.
--
-- text is the body if that is text, else NULL, since many drivers fail on text that is not UTF-8.
-- SQL has no test for UTF-8, so text looks for faults: a NUL; a stray continuation byte, which length
-- counts and instr does not; and a broken sequence, which GLOB reads as U+FFFD. A body that is not ASCII
-- must also have no control character. If it is short or may be cut off, each of its last characters
-- must have the bytes that char gives.

CREATE VIEW live_destination AS -- this view and the next two serve the other views, and are internal like the tables
SELECT * FROM destination d WHERE d.vhost_id NOT IN (SELECT id FROM deleted_vhost)
  AND d.id > coalesce((SELECT last FROM deleted WHERE first <= d.id ORDER BY first DESC LIMIT 1), 0);

CREATE VIEW live_exchange AS
SELECT * FROM exchange x WHERE x.vhost_id NOT IN (SELECT id FROM deleted_vhost)
  AND x.id > coalesce((SELECT last FROM deleted WHERE first <= x.id ORDER BY first DESC LIMIT 1), 0);

CREATE VIEW live_message AS -- the messages of queues, from the tables message and unsorted
-- Each lane is joined twice: as part 0 to message, and as part 1 to unsorted. A bound of NULL skips the other table.
-- A UNION would make some queries read every lane, and the LIMIT keeps SQLite from turning this into one.
SELECT l.queue_id, l.priority, coalesce(m.key, u.key) - (l.owner << 45) AS position,
  CASE WHEN r.consumer IS NOT NULL THEN 'unacked' WHEN coalesce(r.state, 'doubted') = 'doubted' THEN 'ready'
    WHEN r.state = 'retry' THEN 'retry' ELSE 'dead' END AS state,
  coalesce(r.deliveries, m.deliveries, u.deliveries) AS deliveries, coalesce(m.time, u.time) AS time, coalesce(m.flags, u.flags) AS flags,
  coalesce(m.exchange, u.exchange) AS exchange, coalesce(m.routing_key, u.routing_key) AS routing_key,
  coalesce(m.properties, u.properties) AS properties, coalesce(m.headers, u.headers) AS headers,
  coalesce(m.body, u.body) AS body, coalesce(length(m.body), length(u.body)) AS size
FROM lane l CROSS JOIN (SELECT 0 AS number UNION ALL SELECT 1 LIMIT 2) part
LEFT JOIN unsorted u ON u.key BETWEEN iif(part.number = 1, (l.owner << 45) + l.tail, NULL) AND (l.owner << 45) + 0x1fffffffffff
LEFT JOIN message m ON m.key BETWEEN iif(part.number = 0, l.owner << 45, NULL) AND (l.owner << 45) + 0x1fffffffffff
LEFT JOIN delivery r ON r.key = (SELECT max(key) FROM delivery WHERE key <= m.key) AND r.last_key >= m.key
WHERE (r.key IS NOT NULL OR coalesce(m.key, u.key) >= (l.owner << 45) + l.head)
  AND NOT (coalesce(m.flags, u.flags) & 1 AND coalesce(m.key, u.key) < (l.owner << 45) + l.stale_below);

CREATE VIEW exchanges AS
SELECT v.name AS vhost, x.name, x.options ->> 'type' AS type, x.options
FROM live_exchange x JOIN vhost v ON v.id = x.vhost_id;

CREATE VIEW bindings AS
SELECT v.name AS vhost, x.name AS exchange, coalesce(d.name, t.name) AS destination,
  coalesce(d.kind, 'exchange') AS destination_type, b.routing_key, b.arguments
FROM binding b JOIN live_exchange x ON x.id = b.exchange_id JOIN vhost v ON v.id = x.vhost_id
LEFT JOIN live_destination d ON d.id = b.target_id LEFT JOIN live_exchange t ON t.id = b.target_id
WHERE coalesce(d.id, t.id) IS NOT NULL;

CREATE VIEW policies AS -- they are tried in this order: ORDER BY priority DESC, name
SELECT v.name AS vhost, p.name, p.pattern, p.options ->> 'apply-to' AS apply_to, p.options ->> 'priority' AS priority,
  json_remove(p.options, '$.apply-to', '$.priority') AS options
FROM policy p JOIN vhost v ON v.id = p.vhost_id;

CREATE VIEW queue_messages AS -- in order of delivery with: ORDER BY priority DESC, position
SELECT v.name AS vhost, d.name AS queue, m.priority, m.position, m.state, m.deliveries,
  strftime('%Y-%m-%d %H:%M:%f', m.time / 1000.0, 'unixepoch') AS time, m.time AS time_ms,
  coalesce(m.exchange, '') AS exchange,
  CASE WHEN m.flags & 4 THEN d.name ELSE coalesce(m.routing_key, '') END AS routing_key,
  coalesce(m.properties, '{}') AS properties, coalesce(m.headers, '{}') AS headers, m.body,
  CASE WHEN json_valid(CAST(m.body AS TEXT)) AND NOT instr(m.body, x'00') THEN CAST(m.body AS TEXT) END AS json,
  CASE WHEN instr(m.body, x'00') OR instr(' ' || m.body || char(0), char(0)) != length(' ' || m.body) + 1
    OR replace(' ' || m.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(m.body) = length('' || m.body)
    OR '' || m.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(m.body) > 16 AND substr(m.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || m.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || m.body, -n.value, 1)))))) THEN '' || m.body END AS text
FROM live_destination d CROSS JOIN vhost v ON v.id = d.vhost_id CROSS JOIN live_message m ON m.queue_id = d.id;

CREATE VIEW queues AS -- messages and bytes count all of queue_messages, by reading them; delayed counts delayed_messages
SELECT v.name AS vhost, d.name, coalesce(d.options ->> 'type', 'classic') AS type,
  (SELECT count(*) FROM live_message WHERE queue_id = d.id) AS messages,
  (SELECT coalesce(sum(size), 0) FROM live_message WHERE queue_id = d.id) AS bytes,
  d.options, coalesce((SELECT count FROM delayed_count WHERE target_id = d.id), 0) AS delayed
FROM live_destination d JOIN vhost v ON v.id = d.vhost_id WHERE d.kind = 'queue';

CREATE VIEW delayed_messages AS
SELECT v.name AS vhost, coalesce(d.name, x.name) AS destination, coalesce(d.kind, 'exchange') AS destination_type,
  m.key AS id,
  strftime('%Y-%m-%d %H:%M:%f', (m.due - iif(m.due >= 1 << 62, 1 << 62, (SELECT skew FROM meta))) / 1000.0, 'unixepoch') AS due,
  strftime('%Y-%m-%d %H:%M:%f', m.time / 1000.0, 'unixepoch') AS time, m.time AS time_ms,
  coalesce(m.exchange, '') AS exchange, coalesce(m.routing_key, '') AS routing_key,
  coalesce(m.properties, '{}') AS properties, coalesce(m.headers, '{}') AS headers, m.body,
  CASE WHEN json_valid(CAST(m.body AS TEXT)) AND NOT instr(m.body, x'00') THEN CAST(m.body AS TEXT) END AS json,
  CASE WHEN instr(m.body, x'00') OR instr(' ' || m.body || char(0), char(0)) != length(' ' || m.body) + 1
    OR replace(' ' || m.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(m.body) = length('' || m.body)
    OR '' || m.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(m.body) > 16 AND substr(m.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || m.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || m.body, -n.value, 1)))))) THEN '' || m.body END AS text
FROM delayed m LEFT JOIN live_destination d ON d.id = m.target_id LEFT JOIN live_exchange x ON x.id = m.target_id
JOIN vhost v ON v.id = coalesce(d.vhost_id, x.vhost_id);

CREATE VIEW schedules AS -- zone is NULL for the broker's local time
SELECT v.name AS vhost, s.name, s.cron, s.options ->> 'zone' AS zone, coalesce(s.options ->> 'missed', 'once') AS missed,
  strftime('%Y-%m-%d %H:%M:%f', nullif(s.next_run, 0) / 1000.0, 'unixepoch') AS next_run,
  strftime('%Y-%m-%d %H:%M:%f', nullif(s.last_run, 0) / 1000.0, 'unixepoch') AS last_run, nullif(s.error, '') AS error,
  coalesce(s.exchange, '') AS exchange, coalesce(s.routing_key, '') AS target,
  coalesce(s.properties, '{}') AS properties, coalesce(s.headers, '{}') AS headers, s.body,
  CASE WHEN json_valid(CAST(s.body AS TEXT)) AND NOT instr(s.body, x'00') THEN CAST(s.body AS TEXT) END AS json,
  CASE WHEN instr(s.body, x'00') OR instr(' ' || s.body || char(0), char(0)) != length(' ' || s.body) + 1
    OR replace(' ' || s.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(s.body) = length('' || s.body)
    OR '' || s.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(s.body) > 16 AND substr(s.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || s.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || s.body, -n.value, 1)))))) THEN '' || s.body END AS text
FROM schedule s JOIN vhost v ON v.id = s.vhost_id;

CREATE VIEW outbox_failures AS -- id is that of the row in the app's table coney_outbox; waits_for is NULL if the row must be corrected
SELECT o.file, h.app_row AS id, h.reason, nullif(h.waits_for, '') AS waits_for,
  strftime('%Y-%m-%d %H:%M:%f', h.time / 1000.0, 'unixepoch') AS time
FROM outbox o JOIN outbox_held h ON h.outbox_id = o.id WHERE o.file != '';

CREATE VIEW streams AS -- seek_base + an offset is that entry's stream_entries.seek
SELECT v.name AS vhost, d.name, s.first_offset,
  s.next_offset + (SELECT count(*) FROM entry WHERE key BETWEEN (s.owner << 45) + s.next_offset AND (s.owner << 45) + 0x1fffffffffff) AS next_offset,
  s.length + (SELECT count(*) FROM entry WHERE key BETWEEN (s.owner << 45) + s.next_offset AND (s.owner << 45) + 0x1fffffffffff) AS length,
  s.bytes + (SELECT coalesce(sum(length(body)), 0) FROM entry WHERE key BETWEEN (s.owner << 45) + s.next_offset AND (s.owner << 45) + 0x1fffffffffff) AS bytes,
  s.segments, s.identity, s.owner << 45 AS seek_base, d.options,
  coalesce((SELECT count FROM delayed_count WHERE target_id = d.id), 0) AS delayed
FROM live_destination d JOIN vhost v ON v.id = d.vhost_id JOIN stream s ON s.id = d.id;

CREATE VIEW stream_entries AS -- a condition on seek jumps into a stream; one on offset or time reads the whole stream
SELECT v.name AS vhost, d.name AS stream, e.key - (s.owner << 45) AS offset,
  printf('%u-%u', coalesce(e.id_ms, e.time), e.id_seq) AS id,
  strftime('%Y-%m-%d %H:%M:%f', e.time / 1000.0, 'unixepoch') AS time, e.time AS time_ms,
  coalesce(e.exchange, '') AS exchange,
  CASE WHEN e.flags & 4 THEN d.name ELSE coalesce(e.routing_key, '') END AS routing_key,
  coalesce(e.properties, '{}') AS properties, coalesce(e.headers, '{}') AS headers, e.body,
  CASE WHEN json_valid(CAST(e.body AS TEXT)) AND NOT instr(e.body, x'00') THEN CAST(e.body AS TEXT) END AS json,
  e.key AS seek, e.origin, e.origin_offset,
  strftime('%Y-%m-%d %H:%M:%f', e.origin_time / 1000.0, 'unixepoch') AS origin_time, e.origin_time AS origin_time_ms,
  CASE WHEN instr(e.body, x'00') OR instr(' ' || e.body || char(0), char(0)) != length(' ' || e.body) + 1
    OR replace(' ' || e.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(e.body) = length('' || e.body)
    OR '' || e.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(e.body) > 16 AND substr(e.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || e.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || e.body, -n.value, 1)))))) THEN '' || e.body END AS text
FROM live_destination d CROSS JOIN vhost v ON v.id = d.vhost_id CROSS JOIN stream s ON s.id = d.id
CROSS JOIN entry e ON likelihood(e.key >= (s.owner << 45) + s.first_offset, 0.9) AND likelihood(e.key <= (s.owner << 45) + 0x1fffffffffff, 0.9);

CREATE VIEW stream_latest AS -- the newest entry of each key and origin, in the streams that have the option latest
SELECT v.name AS vhost, d.name AS stream, e.routing_key, nullif(e.origin, '') AS origin, e.entry_offset AS offset, e.entry_id AS id,
  strftime('%Y-%m-%d %H:%M:%f', e.time / 1000.0, 'unixepoch') AS time, e.time AS time_ms, coalesce(e.exchange, '') AS exchange,
  coalesce(e.properties, '{}') AS properties, coalesce(e.headers, '{}') AS headers, e.body,
  CASE WHEN json_valid(CAST(e.body AS TEXT)) AND NOT instr(e.body, x'00') THEN CAST(e.body AS TEXT) END AS json, e.origin_offset,
  strftime('%Y-%m-%d %H:%M:%f', e.origin_time / 1000.0, 'unixepoch') AS origin_time, e.origin_time AS origin_time_ms,
  CASE WHEN instr(e.body, x'00') OR instr(' ' || e.body || char(0), char(0)) != length(' ' || e.body) + 1
    OR replace(' ' || e.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(e.body) = length('' || e.body)
    OR '' || e.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(e.body) > 16 AND substr(e.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || e.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || e.body, -n.value, 1)))))) THEN '' || e.body END AS text
FROM live_destination d CROSS JOIN vhost v ON v.id = d.vhost_id CROSS JOIN latest_entry e ON e.stream_id = d.id;

CREATE VIEW stream_origins AS -- last_heard and lag may be 5 minutes old; after a crash, connected stays 1 until a start, or for up to 6 minutes
SELECT v.name AS vhost, d.name AS stream, o.name AS origin,
  EXISTS (SELECT 1 FROM origin_lease WHERE id IN (o.lease, x.lease) AND expires > unixepoch() * 1000) AS connected,
  strftime('%Y-%m-%d %H:%M:%f', nullif(max(o.heard, coalesce(x.heard, 0)), 0) / 1000.0, 'unixepoch') AS last_heard,
  nullif(max(o.heard, coalesce(x.heard, 0)), 0) AS last_heard_ms, r.last AS last_offset,
  strftime('%Y-%m-%d %H:%M:%f', r.time / 1000.0, 'unixepoch') AS last_time, x.lag,
  coalesce(g.gaps, 0) AS gaps, coalesce(g.missing, 0) AS missing
FROM live_destination d CROSS JOIN vhost v ON v.id = d.vhost_id CROSS JOIN origin o ON o.target_id = d.id
LEFT JOIN origin x ON x.target_id = o.via AND x.name = o.name
LEFT JOIN origin_run r ON r.target_id = o.via AND r.stream = x.runs
  AND r.first = (SELECT max(first) FROM origin_run WHERE target_id = o.via AND stream = x.runs)
LEFT JOIN (SELECT target_id, name, count(*) AS gaps, sum(first - reached - 1) AS missing FROM (
  SELECT u.target_id, u.name, u.first, max(
    coalesce(max(u.last) OVER (PARTITION BY u.target_id, u.stream ORDER BY u.first ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), -1),
    coalesce((SELECT max(key) - (s.owner << 45) FROM entry WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + 0x1fffffffffff), s.next_offset - 1, -1)) AS reached
  FROM origin_run u LEFT JOIN stream s ON s.id = u.target_id AND s.identity = u.stream WHERE u.stream NOT GLOB '~*'
) WHERE first > reached + 1 GROUP BY target_id, name) g ON g.target_id = o.via AND g.name = o.name
WHERE d.kind = 'stream' AND o.via != 0;

CREATE VIEW lists AS
SELECT v.name AS vhost, d.name, l.length,
  strftime('%Y-%m-%d %H:%M:%f', (nullif(d.expires, 0) - (SELECT skew FROM meta)) / 1000.0, 'unixepoch') AS expires
FROM live_destination d JOIN vhost v ON v.id = d.vhost_id JOIN list l ON l.id = d.id;

CREATE VIEW list_items AS -- position is the index from the left, as in LINDEX
SELECT v.name AS vhost, d.name AS list, (r.value ->> 0) + abs(i.key - (r.value ->> 1)) AS position,
  strftime('%Y-%m-%d %H:%M:%f', i.time / 1000.0, 'unixepoch') AS time, i.time AS time_ms, i.body,
  CASE WHEN json_valid(CAST(i.body AS TEXT)) AND NOT instr(i.body, x'00') THEN CAST(i.body AS TEXT) END AS json,
  CASE WHEN instr(i.body, x'00') OR instr(' ' || i.body || char(0), char(0)) != length(' ' || i.body) + 1
    OR replace(' ' || i.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(i.body) = length('' || i.body)
    OR '' || i.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(i.body) > 16 AND substr(i.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || i.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || i.body, -n.value, 1)))))) THEN '' || i.body END AS text
FROM live_destination d CROSS JOIN vhost v ON v.id = d.vhost_id CROSS JOIN list l ON l.id = d.id CROSS JOIN json_each(l.runs) r
CROSS JOIN list_item i ON i.key BETWEEN min(r.value ->> 1, r.value ->> 2) AND max(r.value ->> 1, r.value ->> 2);

CREATE VIEW consumer_offsets AS -- offset is that of the next entry that the consumer will get
SELECT s.vhost, s.name AS stream, o.name AS consumer, o.next_offset AS offset,
  iif(s.length = s.next_offset - s.first_offset, max(s.next_offset - max(o.next_offset, s.first_offset), 0), -- no entry was deleted
    (SELECT count(*) FROM entry WHERE key >= s.seek_base + max(o.next_offset, s.first_offset) AND key < s.seek_base + s.next_offset)) AS lag
FROM consumer_offset o JOIN live_destination d ON d.id = o.stream_id JOIN vhost v ON v.id = d.vhost_id
JOIN streams s ON s.vhost = v.name AND s.name = d.name;

CREATE VIEW stream_publishers AS -- a message whose publishing id is not above sequence is dropped as a duplicate
SELECT v.name AS vhost, d.name AS stream, p.name AS publisher, p.sequence
FROM stream_publisher p JOIN live_destination d ON d.id = p.stream_id JOIN vhost v ON v.id = d.vhost_id;

CREATE VIEW consumer_groups AS
SELECT v.name AS vhost, d.name AS stream, g.name, g.last_id,
  coalesce(m.consumers, 0) AS consumers, g.released + coalesce(m.pending, 0) AS pending
FROM consumer_group g JOIN live_destination d ON d.id = g.stream_id JOIN vhost v ON v.id = d.vhost_id
LEFT JOIN (SELECT group_id, count(*) AS consumers, sum(pending) AS pending FROM group_member GROUP BY group_id) m ON m.group_id = g.id;

CREATE VIEW pending AS -- a row for each unacknowledged message; position is the offset in a stream
SELECT v.name AS vhost, d.kind, d.name, NULL AS consumer_group, r.consumer,
  m.key - (l.owner << 45) AS position, NULL AS id, r.deliveries,
  strftime('%Y-%m-%d %H:%M:%f', r.time / 1000.0, 'unixepoch') AS time, r.time AS time_ms
FROM delivery r CROSS JOIN lane l ON l.owner = r.key >> 45 CROSS JOIN live_destination d ON d.id = l.queue_id
CROSS JOIN vhost v ON v.id = d.vhost_id CROSS JOIN message m ON m.key BETWEEN r.key AND r.last_key
WHERE r.consumer IS NOT NULL
UNION ALL
SELECT v.name, d.kind, d.name, g.name, c.name, e.value, e.key, p.deliveries,
  strftime('%Y-%m-%d %H:%M:%f', (p.delivered - meta.skew) / 1000.0, 'unixepoch'), p.delivered - meta.skew
FROM consumer_group g CROSS JOIN live_destination d ON d.id = g.stream_id CROSS JOIN vhost v ON v.id = d.vhost_id
CROSS JOIN meta CROSS JOIN group_pending p ON p.group_id = g.id LEFT JOIN group_member c ON c.id = p.member_id
CROSS JOIN json_each(p.entries) e;

CREATE VIEW redactions AS -- kind is 'path' or 'header', or 'unparsed' for the messages that were left out since they were not JSON
SELECT kind, name, number AS messages FROM omission WHERE kind IN ('path', 'header', 'unparsed');

CREATE VIEW mqtt_sessions AS -- those that have a queue; queue_messages has their backlogs
SELECT v.name AS vhost, s.client_id, s.user, s.expires = 0 AS connected, d.name AS queue, s.expiry,
  strftime('%Y-%m-%d %H:%M:%f', (iif(s.expiry < 4294967295, nullif(s.expires, 0), NULL) - (SELECT skew FROM meta)) / 1000.0, 'unixepoch') AS expires,
  strftime('%Y-%m-%d %H:%M:%f', s.seen / 1000.0, 'unixepoch') AS seen
FROM mqtt_session s JOIN live_destination d ON d.id = s.id JOIN vhost v ON v.id = d.vhost_id;

CREATE VIEW mqtt_subscriptions AS
SELECT v.name AS vhost, s.client_id, b.arguments ->> 'x-mqtt-filter' AS filter, b.arguments ->> 'x-mqtt-qos' AS qos,
  coalesce(b.arguments ->> 'x-mqtt-no-local', 0) AS no_local,
  coalesce(b.arguments ->> 'x-mqtt-retain-as-published', 0) AS retain_as_published,
  b.arguments ->> 'x-mqtt-subscription-id' AS subscription_id
FROM binding b JOIN mqtt_session s ON s.id = b.target_id JOIN live_destination d ON d.id = s.id JOIN vhost v ON v.id = d.vhost_id;

CREATE VIEW mqtt_packets AS -- the exchanges of QoS 2 that are not finished; position is that of queue_messages
SELECT v.name AS vhost, s.client_id, p.packet_id, p.state, iif(p.outbound, p.value, NULL) AS position
FROM mqtt_packet p JOIN mqtt_session s ON s.id = p.session_id JOIN live_destination d ON d.id = s.id JOIN vhost v ON v.id = d.vhost_id;

CREATE VIEW mqtt_retained_messages AS -- a topic is its routing key with '.' and '/' swapped
SELECT v.name AS vhost, replace(replace(replace(m.routing_key, '.', char(1)), '/', '.'), char(1), '/') AS topic, m.routing_key,
  CAST(coalesce(m.headers ->> 'x-mqtt-qos', 1) AS INTEGER) AS qos,
  strftime('%Y-%m-%d %H:%M:%f', m.time / 1000.0, 'unixepoch') AS time, m.time AS time_ms,
  coalesce(m.properties, '{}') AS properties, coalesce(m.headers, '{}') AS headers, m.body,
  CASE WHEN json_valid(CAST(m.body AS TEXT)) AND NOT instr(m.body, x'00') THEN CAST(m.body AS TEXT) END AS json,
  strftime('%Y-%m-%d %H:%M:%f', (m.expires - (SELECT skew FROM meta)) / 1000.0, 'unixepoch') AS expires,
  CASE WHEN instr(m.body, x'00') OR instr(' ' || m.body || char(0), char(0)) != length(' ' || m.body) + 1
    OR replace(' ' || m.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(m.body) = length('' || m.body)
    OR '' || m.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(m.body) > 16 AND substr(m.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || m.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || m.body, -n.value, 1)))))) THEN '' || m.body END AS text
FROM mqtt_retained m JOIN vhost v ON v.id = m.vhost_id;

CREATE VIEW mqtt_wills AS -- due is NULL while the client is connected
SELECT v.name AS vhost, m.client_id, replace(replace(replace(m.routing_key, '.', char(1)), '/', '.'), char(1), '/') AS topic, m.routing_key,
  CAST(coalesce(m.headers ->> 'x-mqtt-qos', 1) AS INTEGER) AS qos,
  strftime('%Y-%m-%d %H:%M:%f', m.time / 1000.0, 'unixepoch') AS time, m.time AS time_ms,
  coalesce(m.properties, '{}') AS properties, coalesce(m.headers, '{}') AS headers, m.body,
  CASE WHEN json_valid(CAST(m.body AS TEXT)) AND NOT instr(m.body, x'00') THEN CAST(m.body AS TEXT) END AS json,
  coalesce(m.headers ->> 'x-mqtt-retain', 0) AS retain, m.delay,
  strftime('%Y-%m-%d %H:%M:%f', (nullif(m.due, 0) - (SELECT skew FROM meta)) / 1000.0, 'unixepoch') AS due,
  CASE WHEN instr(m.body, x'00') OR instr(' ' || m.body || char(0), char(0)) != length(' ' || m.body) + 1
    OR replace(' ' || m.body, char(65533), '') GLOB char(42, 65533, 42) THEN NULL WHEN length(m.body) = length('' || m.body)
    OR '' || m.body NOT GLOB printf('*[^%s -%s]*', char(9, 10, 13, 27), char(1114111))
    AND (length(m.body) > 16 AND substr(m.body, -1) < x'80' OR NOT EXISTS (SELECT 1 FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]') n
      WHERE substr(' ' || m.body, -n.value, 1) NOT IN ('', char(unicode(substr(' ' || m.body, -n.value, 1)))))) THEN '' || m.body END AS text
FROM mqtt_will m JOIN vhost v ON v.id = m.vhost_id;
