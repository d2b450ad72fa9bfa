package reader

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

// Summary says what is in a file.
type Summary struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
	// Frozen is when the file was taken as a snapshot. It is zero for any other file, and after a thaw.
	Frozen       time.Time   `json:"frozen,omitzero"`
	Destinations []Content   `json:"destinations"`
	MQTT         MQTTContent `json:"mqtt,omitzero"`
	Omissions
}

// MQTTContent counts MQTT's rows in all vhosts. The sessions' backlogs are among the destinations.
type MQTTContent struct {
	Sessions      int64 `json:"sessions"`
	Subscriptions int64 `json:"subscriptions"`
	Retained      int64 `json:"retained"`
	Wills         int64 `json:"wills"`
}

// Content says what is in a queue, a stream or a list.
type Content struct {
	Vhost    string          `json:"vhost"`
	Name     string          `json:"name"`
	Kind     string          `json:"kind"`
	Options  json.RawMessage `json:"options,omitempty"`
	Messages int64           `json:"messages"`
	Bytes    int64           `json:"bytes"`
	Unacked  int64           `json:"unacked"`
	Delayed  int64           `json:"delayed"`
	First    time.Time       `json:"first,omitzero"`
	Last     time.Time       `json:"last,omitzero"`
	// Histogram counts the messages in equal parts of the time from First to Last.
	Histogram []int64       `json:"histogram,omitempty"`
	Consumers []Consumer    `json:"consumers,omitempty"`
	Origins   OriginSummary `json:"origins,omitzero"`
}

// Consumer is a stream's named consumer or group.
type Consumer struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Lag counts the entries that have not been delivered to this consumer yet.
	Lag     int64 `json:"lag"`
	Pending int64 `json:"pending"`
}

const (
	histogramBars = 24
	// surveyRows is how many rows one transaction of a survey reads.
	surveyRows = 65536
)

var (
	// Each of these two queries gives the key, time, size and origin of the next rows that count, up to a limit.
	surveyEntries  = format.Expand(`SELECT key, $ENTRY_FIRST_STORED AS time, length(body) AS size, origin FROM entry WHERE key BETWEEN ?1 AND ?2 ORDER BY key LIMIT ?3`)
	surveyMessages = format.SelectQueued(`key, time, length(body) AS size, NULL AS origin`) + ` LIMIT ?3`

	selectBacklog = format.Expand(`SELECT coalesce((SELECT count FROM delayed_count WHERE target_id = ?1), 0),
		(SELECT count(*) FROM lane l CROSS JOIN delivery r ON r.key $OF_OWNER(l.owner)
			CROSS JOIN message m ON m.key BETWEEN r.key AND r.last_key WHERE l.queue_id = ?1 AND r.consumer IS NOT NULL)`)
	selectNextID = format.Expand(`SELECT key, $ENTRY_ID_PARTS FROM entry WHERE key >= ? ORDER BY key LIMIT 1`)
)

const (
	selectOffsets = `SELECT o.name, 'consumer' AS kind, max(?2 - max(o.next_offset, s.first_offset), 0) AS lag
		FROM consumer_offset o JOIN stream s ON s.id = o.stream_id WHERE s.id = ?1 ORDER BY o.name`
	selectStreamEnd   = `SELECT next_offset, length < next_offset - first_offset FROM stream WHERE id = ?`
	selectMQTTContent = `SELECT (SELECT count(*) FROM mqtt_sessions) AS sessions, (SELECT count(*) FROM mqtt_subscriptions) AS subscriptions,
		(SELECT coalesce(sum(count), 0) FROM mqtt_retained_count) AS retained, (SELECT count(*) FROM mqtt_will) AS wills`
	selectGroups = `SELECT name, last_id, released + (SELECT coalesce(sum(pending), 0) FROM group_member WHERE group_id = g.id) AS pending
		FROM consumer_group g WHERE stream_id = ? ORDER BY name`
)

// Inspect reads the whole file, and summarises it.
func (f *File) Inspect(ctx context.Context) (Summary, error) {
	s := Summary{File: f.name, Bytes: f.Size(), Destinations: []Content{}}
	err := f.Read(ctx, func(c *Conn) error {
		var frozen sql.NullInt64
		err := c.GetContext(ctx, &frozen, `SELECT max(time) FROM frozen`)
		if frozen.Valid {
			s.Frozen = Time(frozen.Int64)
		}
		if err != nil {
			return err
		}
		if s.Omissions, err = c.omissions(ctx); err != nil {
			return err
		}
		return c.GetContext(ctx, &s.MQTT, selectMQTTContent)
	})
	if err != nil {
		return s, err
	}
	all, err := f.Destinations(ctx)
	for i := 0; i < len(all) && err == nil; i++ {
		var content Content
		content, err = f.Survey(ctx, &all[i])
		s.Destinations = append(s.Destinations, content)
	}
	return s, err
}

// Time converts Unix milliseconds, and clamps the result to the years that RFC 3339 can write.
func Time(ms int64) time.Time {
	const year1, year9999 = -62135596799000, 253402300799999
	return time.UnixMilli(min(max(ms, year1), year9999)).UTC()
}

// Survey summarises one destination. It reads all rows of a queue or a stream.
func (f *File) Survey(ctx context.Context, d *Destination) (Content, error) {
	if err := f.sortInMemory(); err != nil { // each query sorts at most surveyRows rows, and the disk may be full
		return Content{}, err
	}
	content := Content{Vhost: d.Vhost, Name: d.Name, Kind: d.Kind}
	if json.Valid([]byte(d.Options)) {
		content.Options = json.RawMessage(d.Options)
	}
	var runs []keyRange
	err := f.Read(ctx, func(c *Conn) (err error) {
		if d.Kind != Queue && d.Kind != Stream {
			return c.GetContext(ctx, &content.Messages, `SELECT coalesce(max(length), 0) FROM list WHERE id = ?`, d.ID)
		}
		if runs, err = c.keyRanges(ctx, d, Span{}); err != nil {
			return err
		}
		err = c.QueryRowContext(ctx, selectBacklog, d.ID).Scan(&content.Delayed, &content.Unacked)
		if err != nil || d.Kind == Queue || len(runs) == 0 {
			return err
		}
		content.Consumers, err = c.consumers(ctx, d, runs[0])
		for _, consumer := range content.Consumers {
			content.Unacked += consumer.Pending
		}
		return err
	})
	if err != nil {
		return content, err
	}
	return content, f.survey(ctx, d, runs, &content)
}

func (c *Conn) consumers(ctx context.Context, d *Destination, run keyRange) (all []Consumer, err error) {
	var groups []struct {
		Name    string
		LastID  string `db:"last_id"`
		Pending int64
	}
	var savedEnd int64
	var hasHoles bool
	if err := c.QueryRowContext(ctx, selectStreamEnd, d.ID).Scan(&savedEnd, &hasHoles); err != nil {
		return nil, err
	}
	end := max(run.Last+1, run.First)
	end += max(savedEnd-format.Position(end), 0) // the newest entries may have been deleted
	if err := errors.Join(c.SelectContext(ctx, &all, selectOffsets, d.ID, format.Position(end)), c.SelectContext(ctx, &groups, selectGroups, d.ID)); err != nil {
		return nil, err
	}
	for _, g := range groups {
		next, err := c.keyAfter(ctx, run.First, end, g.LastID)
		if err != nil {
			return nil, err
		}
		all = append(all, Consumer{Name: g.Name, Kind: "group", Lag: end - next, Pending: g.Pending})
	}
	if hasHoles {
		err = c.leaveOutHoles(ctx, end, all)
	}
	return all, err
}

// leaveOutHoles turns lags that count the keys before end into lags that count entries.
func (c *Conn) leaveOutHoles(ctx context.Context, end int64, all []Consumer) (err error) {
	for i := 0; i < len(all) && err == nil; i++ {
		err = c.GetContext(ctx, &all[i].Lag, `SELECT count(*) FROM entry WHERE key >= ? AND key < ?`, end-all[i].Lag, end)
	}
	return err
}

// keyAfter returns the first key from low up to high whose entry has a later id than idText. It is a binary search.
func (c *Conn) keyAfter(ctx context.Context, low, high int64, idText string) (int64, error) {
	id, err := message.ParseID(idText)
	for low < high && err == nil {
		middle := low + (high-low)/2
		var key, ms, seq int64
		err = c.QueryRowContext(ctx, selectNextID, middle).Scan(&key, &ms, &seq)
		if (message.ID{Ms: uint64(ms), Seq: uint64(seq)}).Compare(id) > 0 {
			high = middle
		} else {
			low = max(key, middle) + 1
		}
	}
	return low, err
}

// rowSummary describes some consecutive rows.
type rowSummary struct {
	Count, Bytes, Earliest, Latest int64
	// Foreign counts the rows that have an origin.
	Foreign int64
	keyRange
}

// survey fills in the counts, times, histogram and origins of content. It reads all rows once. It reads a run of rows
// again only if the run has origins, or spans several bars of the histogram.
func (f *File) survey(ctx context.Context, d *Destination, runs []keyRange, content *Content) error {
	rows := surveyEntries
	if d.Kind == Queue {
		rows = surveyMessages
	}
	var summaries []rowSummary
	earliest, latest := int64(math.MaxInt64), int64(math.MinInt64)
	for _, run := range runs {
		for run.First <= run.Last {
			s := rowSummary{keyRange: run}
			err := f.Read(ctx, func(c *Conn) error {
				return c.GetContext(ctx, &s, `SELECT count(*) AS count, coalesce(sum(size), 0) AS bytes, coalesce(min(time), 0) AS earliest,
					coalesce(max(time), 0) AS latest, count(origin) AS "foreign", coalesce(max(key), ?2) AS last FROM (`+rows+`)`, run.First, run.Last, surveyRows)
			})
			if err != nil {
				return err
			}
			run.First = max(s.Last, run.First) + 1
			if s.Count > 0 {
				summaries, earliest, latest = append(summaries, s), min(earliest, s.Earliest), max(latest, s.Latest)
				content.Messages, content.Bytes = content.Messages+s.Count, content.Bytes+s.Bytes
			}
		}
	}
	if len(summaries) == 0 {
		return nil
	}
	content.First, content.Last, content.Histogram = Time(earliest), Time(latest), make([]int64, histogramBars)
	scale := histogramBars / (float64(latest) - float64(earliest) + 1)
	bar := func(t int64) int { return min(max(int((float64(t)-float64(earliest))*scale), 0), histogramBars-1) }
	for _, s := range summaries {
		var counts []struct{ Time, Count int64 }
		if bar(s.Earliest) == bar(s.Latest) {
			content.Histogram[bar(s.Earliest)] += s.Count
		} else if err := f.Read(ctx, func(c *Conn) error {
			counts = nil
			return c.SelectContext(ctx, &counts, `SELECT min(time) AS time, count(*) AS count FROM (`+rows+`) GROUP BY CAST((time - ?4) * ?5 AS INTEGER)`,
				s.First, s.Last, surveyRows, float64(earliest), scale)
		}); err != nil {
			return err
		}
		for _, c := range counts {
			content.Histogram[bar(c.Time)] += c.Count
		}
	}
	var err error
	content.Origins, err = f.surveyOrigins(ctx, summaries)
	return err
}
