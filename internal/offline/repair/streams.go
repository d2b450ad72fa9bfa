package repair

import (
	"cmp"
	"context"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
)

// A named publisher's sequence says that the stream has all its messages up to that id, so the broker confirms them
// again without storing them. Entries do not name their publishers. So a stream that may have lost any entry loses all
// its sequences: a message that is stored twice is better than one that is confirmed and missing.

type ownerRange struct{ first, last int64 }

// noteLoss notes that a table's rows with these keys, if it had any, are not copied.
func (s *scanner) noteLoss(t *table, firstKey, lastKey int64) {
	if t.Name == "entry" {
		s.lostEntries[ownerRange{format.Owner(firstKey), format.Owner(lastKey)}] = struct{}{}
	}
}

// findIncompleteStreams fills the temporary table incomplete with the ids of the streams that may have lost entries. It
// reports those that have named publishers. The counters alone would miss the loss of a stream's newest entries, since
// a broker saves the counters only now and then.
func (s *scanner) findIncompleteStreams(ctx context.Context, target *reader.Conn) error {
	_, err := target.ExecContext(ctx, format.Expand(`CREATE TEMP TABLE incomplete (id INTEGER PRIMARY KEY);
		INSERT INTO incomplete SELECT id FROM stream s WHERE length != (SELECT count(*) FROM $COUNTED_ENTRIES)`))
	if err != nil {
		return err
	}
	for owners := range s.lostEntries {
		if _, err := target.ExecContext(ctx, `INSERT OR IGNORE INTO incomplete SELECT id FROM stream WHERE owner BETWEEN ? AND ?`, owners.first, owners.last); err != nil {
			return err
		}
	}
	var withPublishers []int64
	err = target.SelectContext(ctx, &withPublishers, `SELECT id FROM incomplete WHERE id IN (SELECT stream_id FROM stream_publisher)`)
	for _, id := range withPublishers {
		s.report.add(cmp.Or(s.targets[id], "table stream_publisher"), "its publishers' sequences are left out, so that lost messages can be sent again")
	}
	return err
}
