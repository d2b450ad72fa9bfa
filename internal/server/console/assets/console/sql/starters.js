// Queries to start from. Each one runs on any file.

const literal = (text) => `'${text.replaceAll("'", "''")}'`;

// subjectQuery finds a number in the newest entry of a stream, and prefers a long stream and a number with a fraction.
export const subjectQuery = `SELECT s.vhost, s.name, f.fullkey
FROM (SELECT vhost, name, length, seek_base + next_offset - 1 AS newest FROM streams ORDER BY length DESC LIMIT 20) s
JOIN stream_entries e ON e.vhost = s.vhost AND e.stream = s.name AND e.seek = s.newest, json_tree(e.json) f
WHERE f.type IN ('integer', 'real')
ORDER BY s.length DESC, f.type DESC LIMIT 1`;

// about writes a query for a row of subjectQuery, or with made-up names if there is none.
const about = (write) => ([vhost, stream, field] = ["/", "sensors", "$.temp"]) =>
  write(`vhost = ${literal(vhost)} AND stream = ${literal(stream)}`, `json ->> ${literal(field)}`);

// A starter has either sql, or sqlFor, which takes a row of subjectQuery.
export const starters = [
  {
    title: "Search for text",
    sql: `SELECT stream, offset, coalesce(origin_time, time) AS time, routing_key, text
FROM stream_entries
WHERE text LIKE '%fault%'`,
  },
  {
    title: "Count by key",
    sql: `SELECT vhost, stream, routing_key, count(*) AS entries,
  min(coalesce(origin_time, time)) AS first, max(coalesce(origin_time, time)) AS last
FROM stream_entries
GROUP BY vhost, stream, routing_key
ORDER BY entries DESC`,
  },
  {
    title: "Count by origin",
    sql: `SELECT vhost, stream, origin, count(*) AS entries,
  min(coalesce(origin_time, time)) AS first, max(coalesce(origin_time, time)) AS last
FROM stream_entries
GROUP BY vhost, stream, origin
ORDER BY entries DESC`,
  },
  {
    title: "A field over time", charted: true,
    sqlFor: about((stream, value) => `SELECT coalesce(origin_time, time) AS time, routing_key, ${value} AS value
FROM stream_entries
WHERE ${stream} AND value IS NOT NULL`),
  },
  {
    title: "Lows and highs by minute", charted: true,
    sqlFor: about((stream, value) => `SELECT substr(coalesce(origin_time, time), 1, 16) AS minute,
  min(${value}) AS low, max(${value}) AS high
FROM stream_entries
WHERE ${stream}
GROUP BY minute`),
  },
  {
    title: "Longest silences",
    sql: `SELECT stream, origin, routing_key, offset, coalesce(origin_time, time) AS ended,
  (coalesce(origin_time_ms, time_ms) - lag(coalesce(origin_time_ms, time_ms))
    OVER (PARTITION BY e.vhost, stream, origin, routing_key ORDER BY offset)) / 1000.0 AS seconds
FROM streams s CROSS JOIN stream_entries e ON e.vhost = s.vhost AND stream = s.name
WHERE seek >= s.seek_base + s.next_offset - 50000 -- the newest 50,000 of each stream
ORDER BY seconds DESC LIMIT 20`,
  },
  {
    title: "Dead letters",
    sql: `SELECT vhost, queue, time, headers ->> 'x-last-death-queue' AS died_in,
  headers ->> 'x-last-death-reason' AS reason, headers ->> 'x-coney-error' AS error, text
FROM queue_messages
WHERE died_in IS NOT NULL`,
  },
];
