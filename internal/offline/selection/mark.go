package selection

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/message"
)

// mark says how far a snapshot reaches, so that a later one can go on from there. Its text is small enough to send to a
// device in place of the snapshot: FILE.TIME, and then _STREAM.NEXT.ERA for each stream. The names are digests.
type mark struct {
	// file identifies the file that the snapshot was taken of.
	file uint64
	// time applies to all messages but the entries of streams.
	time    int64
	streams map[uint64]streamMark
}

// streamMark has the first offset that a snapshot lacks, and the era of the offset before it.
type streamMark struct {
	next int64
	era  uint64
}

// digest shortens an identity, or the name of an era.
func digest(name string) (sum uint64) {
	hash := sha256.Sum256([]byte(name))
	for _, b := range hash[:7] {
		sum = sum<<8 | uint64(b)
	}
	return sum
}

var (
	// A snapshot of format 1 has no row in omission.
	selectMarkTime = `SELECT identity, coalesce((SELECT number FROM omission WHERE kind = 'time'), f.time) FROM meta, frozen f`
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

// ReadMark returns the text of a snapshot's mark, which is a value for Options.After. name is the snapshot's name.
func ReadMark(ctx context.Context, c *reader.Conn, name string) (string, error) {
	var file string
	var time int64
	err := c.QueryRowContext(ctx, selectMarkTime).Scan(&file, &time)
	if errors.Is(err, sql.ErrNoRows) {
		return "", fault.Invalid("%s is not a snapshot, or has been thawed, so nothing says where it ends", name)
	}
	var streams []struct {
		Identity, Era string
		Next          int64
	}
	err = errors.Join(err, c.SelectContext(ctx, &streams, selectStreamMarks))
	text := fmt.Appendf(nil, "%x.%d", digest(file), time)
	for _, s := range streams {
		text = fmt.Appendf(text, "_%x.%d.%x", digest(s.Identity), s.Next, digest(s.Era))
	}
	return string(text), err
}

func parseMark(text string) (*mark, error) {
	m, parts := &mark{streams: map[uint64]streamMark{}}, strings.Split(text, "_")
	_, err := fmt.Sscanf(parts[0]+"\n", "%x.%d\n", &m.file, &m.time)
	for i := 1; i < len(parts) && err == nil; i++ {
		var identity uint64
		var s streamMark
		_, err = fmt.Sscanf(parts[i]+"\n", "%x.%d.%x\n", &identity, &s.next, &s.era)
		m.streams[identity] = s
	}
	if err != nil {
		return nil, fault.Invalid("%.64q is not the mark of a snapshot", text)
	}
	return m, nil
}

// offsetsIn returns, by a stream's id, the first offset in a file that is newer than the mark. It leaves out a stream
// whose history differs from the snapshot's, as it does after a backup was restored: all of that stream may be new.
func (m *mark) offsetsIn(ctx context.Context, c *reader.Conn, name string) (map[int64]int64, error) {
	var identity string
	if err := c.GetContext(ctx, &identity, `SELECT identity FROM meta`); err != nil {
		return nil, err
	} else if digest(identity) != m.file {
		return nil, fault.New(message.ErrConflict, "the earlier snapshot was taken of another file than %s", name)
	}
	var streams []struct {
		ID, Owner, First, Next int64
		Identity               string
	}
	if err := c.SelectContext(ctx, &streams, selectStreams); err != nil {
		return nil, err
	}
	offsets := map[int64]int64{}
	for _, s := range streams {
		end := m.streams[digest(s.Identity)]
		if end.next <= s.First || end.next > s.Next {
			continue
		}
		var era string
		if err := c.GetContext(ctx, &era, selectEra, s.Owner, end.next); err != nil {
			return nil, err
		} else if digest(era) == end.era {
			offsets[s.ID] = end.next
		}
	}
	return offsets, nil
}
