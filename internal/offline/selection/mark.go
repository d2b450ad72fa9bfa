package selection

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/message"
)

// Mark says how far a snapshot reaches, so that a later one can go on from there. Its text is small enough to send to a
// device in place of the snapshot.
type Mark struct {
	// File is the identity of the file that the snapshot was taken of.
	File string `json:"file"`
	// Time applies to all messages but the entries of streams.
	Time    int64        `json:"time"`
	Streams []streamMark `json:"streams"`
}

type streamMark struct {
	Identity string `json:"identity"`
	// Next is the first offset that the snapshot lacks, and Era is the era of the offset before it.
	Next int64  `json:"next"`
	Era  string `json:"era"`
}

var (
	selectMarkTime = `SELECT identity, min(f.time, coalesce((SELECT number FROM omission WHERE kind = 'time'), f.time)) FROM meta, frozen f`
	// streamEnd is the offset after the last entry of a stream s. A broker saves next_offset only now and then.
	streamEnd         = `max(s.next_offset, coalesce((SELECT $POSITION(max(key)) + 1 FROM entry WHERE key $OF_OWNER(s.owner)), 0))`
	selectStreamMarks = format.Expand(`SELECT identity, next, ` + eraBefore("next") + ` AS era FROM (
		SELECT owner, identity, min(` + streamEnd + `, coalesce((SELECT number FROM omission WHERE kind = 'offset' AND name = s.identity), 1 << 62)) AS next
		FROM stream s) s WHERE next > 0`)
	selectStreams = format.Expand(`SELECT id, identity, owner, first_offset AS first, ` + streamEnd + ` AS next FROM stream s`)
	selectEra     = format.Expand(`SELECT ` + eraBefore("?2") + ` FROM (SELECT ?1 AS owner) s`)
)

// eraBefore returns SQL for the era in which a stream s added the entry before an offset.
func eraBefore(offset string) string {
	return `coalesce((SELECT name FROM era WHERE key >= $KEY(s.owner, 0) AND key < $KEY(s.owner, ` + offset + `) ORDER BY key DESC LIMIT 1), '')`
}

// ReadMark returns the text of a snapshot's Mark, which is a value for Options.After. name is the snapshot's name.
func ReadMark(ctx context.Context, c *reader.Conn, name string) (string, error) {
	var m Mark
	err := c.QueryRowContext(ctx, selectMarkTime).Scan(&m.File, &m.Time)
	if errors.Is(err, sql.ErrNoRows) {
		return "", fault.Invalid("%s is not a snapshot, or has been thawed, so nothing says where it ends", name)
	}
	if err := errors.Join(err, c.SelectContext(ctx, &m.Streams, selectStreamMarks)); err != nil {
		return "", err
	}
	text, err := json.Marshal(m)
	return base64.RawURLEncoding.EncodeToString(text), err
}

func parseMark(text string) (*Mark, error) {
	m := new(Mark)
	decoded, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(decoded, m) != nil || m.File == "" {
		return nil, fault.Invalid("%.64q is not the mark of a snapshot", text)
	}
	return m, nil
}

// offsetsIn returns, by a stream's id, the first offset in a file that is newer than the mark. It leaves out a stream
// whose history differs from the snapshot's, as it does after a backup was restored: all of that stream may be new.
func (m *Mark) offsetsIn(ctx context.Context, c *reader.Conn, name string) (map[int64]int64, error) {
	var identity string
	if err := c.GetContext(ctx, &identity, `SELECT identity FROM meta`); err != nil {
		return nil, err
	} else if identity != m.File {
		return nil, fault.New(message.ErrConflict, "the earlier snapshot was taken of another file than %s", name)
	}
	var streams []struct {
		ID, Owner, First, Next int64
		Identity               string
	}
	if err := c.SelectContext(ctx, &streams, selectStreams); err != nil {
		return nil, err
	}
	marks, offsets := map[string]streamMark{}, map[int64]int64{}
	for _, mark := range m.Streams {
		marks[mark.Identity] = mark
	}
	for _, s := range streams {
		mark := marks[s.Identity]
		if mark.Next <= s.First || mark.Next > s.Next {
			continue
		}
		var era string
		if err := c.GetContext(ctx, &era, selectEra, s.Owner, mark.Next); err != nil {
			return nil, err
		} else if era == mark.Era {
			offsets[s.ID] = mark.Next
		}
	}
	return offsets, nil
}
