package repair

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/message"
)

// closeProbes is how many keys after an unreadable key are tried one by one, before the steps grow.
const closeProbes = 512

// scanner reads every row that can be read, and reports the others.
type scanner struct {
	version int // of the format; it is an earlier one only if the file is too damaged to be migrated
	missing int // how many tables the file lacks
	conn    *reader.Conn
	report  *Report
	coder   format.Coder
	// owners names the queue, stream or list of each owner id. targets does the same for each destination id.
	owners, targets map[int64]string
	// tails has the key at each lane's tail, below which a row of unsorted does not count.
	tails map[int64]int64
	// torn lists the tables that could be read only in part.
	torn []string
	// lostEntries has the ranges of owners whose entries may not all have been read.
	lostEntries map[ownerRange]struct{}
}

// row is the values of a table's columns, as the driver gives them.
type row = []any

// selectNames gives each destination's id and name, once for each of its owners.
const selectNames = `SELECT d.id, coalesce(o.owner, -1) AS owner, d.kind, d.name, coalesce(v.name, '') AS vhost
	FROM destination d LEFT JOIN vhost v ON v.id = d.vhost_id LEFT JOIN (%s) o ON o.id = d.id`

// ownersQuery selects each owner id, and the id of the destination that it belongs to.
func ownersQuery() string {
	var queries []string
	for i := range format.Tables {
		if t := &format.Tables[i]; t.Owner != "" {
			queries = append(queries, `SELECT `+t.Parents[0].Column+` AS id, `+t.Owner+` AS owner FROM `+t.Name)
		}
	}
	return format.Expand(strings.Join(queries, " UNION ALL "))
}

func newScanner(ctx context.Context, c *reader.Conn, report *Report, readNames bool) *scanner {
	s := &scanner{conn: c, report: report, owners: map[int64]string{}, targets: map[int64]string{}, lostEntries: map[ownerRange]struct{}{}}
	_ = c.GetContext(ctx, &s.version, "PRAGMA user_version") // opening the file has read this once already, so it does not fail
	var names []struct {
		ID, Owner         int64
		Kind, Name, Vhost string
	}
	var tails []int64
	report.Additions, _ = c.Additions(ctx) // if the schema cannot be read, the scan reports that
	if readNames {
		_ = c.SelectContext(ctx, &names, fmt.Sprintf(selectNames, ownersQuery()))             // without the names, findings name tables
		_ = c.SelectContext(ctx, &tails, format.Expand(`SELECT $KEY(owner, tail) FROM lane`)) // without these, all rows count
	}
	s.tails = map[int64]int64{}
	for _, key := range tails {
		s.tails[format.Owner(key)] = key
	}
	for _, n := range names {
		name := fmt.Sprintf("%s %.100q", n.Kind, n.Name)
		if n.Vhost != "/" {
			name += fmt.Sprintf(" in vhost %.100q", n.Vhost)
		}
		s.owners[n.Owner], s.targets[n.ID] = name, name
	}
	return s
}

func (t *table) holdsMessages() bool { return t.Holds != format.Bookkeeping }

// place returns the queue, stream, list or table that a row belongs to, and the row's position there.
func (s *scanner) place(t *table, key int64, values row) (subject string, position int64) {
	subject, position = "", key
	switch {
	case t.Name == "unsorted" && values == nil: // key is only its rowid
	case t.holdsMessages() && t.IsKeyed():
		subject, position = s.owners[format.Owner(key)], format.Position(key)
	case t.holdsMessages() && values != nil:
		if target := s.targets[column[int64](t, values, t.Parents[0].Column)]; target != "" {
			subject = "the " + t.Name + " messages of " + target
		}
	}
	if subject == "" {
		return "table " + t.Name, key
	}
	return subject, position
}

func column[T any](t *table, values row, name string) (value T) {
	if i := slices.Index(t.columns, name); i >= 0 {
		value, _ = values[i].(T) // a value of the wrong type reads as zero, and then fails the checksum
	}
	return value
}

func (s *scanner) isSound(t *table, values row) bool {
	number := func(name string) int64 { return column[int64](t, values, name) }
	text := func(name string) string { return column[string](t, values, name) }
	body := column[[]byte](t, values, "body")
	if t.Holds == format.ListItems {
		return format.ItemChecksum(body) == number("checksum")
	}
	stamp := format.Stamp{Time: number("time"), Flags: format.Flags(number("flags"))}
	if i := slices.Index(t.columns, "id_ms"); i >= 0 {
		stamp.ID = message.ID{Ms: uint64(number("id_ms")), Seq: uint64(number("id_seq"))}
		if values[i] == nil {
			stamp.ID.Ms = uint64(stamp.Time)
		}
	}
	return s.coder.Decode(&format.Columns{
		Checksum: number("checksum"), Exchange: text("exchange"), Key: text("routing_key"),
		Properties: text("properties"), Headers: text("headers"), Body: body,
	}, stamp, "") != nil
}

// scan calls keep with each sound row of a table, and reports the other rows.
func (s *scanner) scan(ctx context.Context, t *table, keep func(row) error) error {
	var isTable bool // a view of the same name could run for ever
	if err := s.conn.GetContext(ctx, &isTable, `SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name = ? AND sql LIKE 'CREATE TABLE%'`, t.Name); err != nil && !isDamage(err) {
		return err
	} else if !isTable {
		s.missing++
		if !format.AddedAfter(s.version, t.Name, "") {
			s.tear(t, "table "+t.Name, "it is missing")
			s.noteLoss(t, 0, math.MaxInt64)
		}
		return nil
	}
	visit := func(key int64, values row) error {
		if t.Name == "unsorted" {
			if key = column[int64](t, values, "key"); key < s.tails[format.Owner(key)] {
				return nil
			}
		}
		if t.holdsMessages() && !s.isSound(t, values) {
			subject, position := s.place(t, key, values)
			s.report.add(subject, "the checksum fails", position)
			s.noteLoss(t, key, key)
		} else if err := keep(values); isDamage(err) {
			subject, position := s.place(t, key, values)
			s.report.add(subject, "a row is malformed", position)
			s.noteLoss(t, key, key)
		} else if err != nil {
			return err
		} else if t.holdsMessages() && !t.HoldsCopies {
			s.report.Messages++
		}
		return nil
	}
	if t.key != nil {
		return s.scanFromBothEnds(ctx, t, visit)
	}
	return s.scanByRowid(ctx, t, visit)
}

func (s *scanner) tear(t *table, subject, problem string) {
	s.torn = append(s.torn, t.Name)
	s.report.add(subject, problem)
}

// errStop ends a query early.
var errStop = errors.New("stop")

// query visits the rows that a query selects. It returns torn if it stops at a row that cannot be read.
func (s *scanner) query(ctx context.Context, t *table, key, rest string, visit func(int64, row) error) (torn bool, err error) {
	columns := slices.Clone(t.columns)
	for i, name := range columns {
		if format.AddedAfter(s.version, t.Name, name) {
			columns[i] = t.defaults[i]
		}
	}
	rows, err := s.conn.QueryContext(ctx, fmt.Sprintf(`SELECT %s, %s FROM %s NOT INDEXED %s`, key, strings.Join(columns, ", "), t.Name, rest))
	if err == nil {
		defer rows.Close()
		var id int64
		values, targets := make(row, len(t.columns)), row{&id}
		for i := range values {
			targets = append(targets, &values[i])
		}
		for rows.Next() {
			if err := rows.Scan(targets...); err != nil {
				return false, err
			}
			if err := visit(id, values); errors.Is(err, errStop) {
				return false, nil
			} else if err != nil {
				return false, err
			}
		}
		err = rows.Err()
	}
	if isDamage(err) {
		return true, ctx.Err()
	}
	return false, err
}

// scanFromBothEnds reads a table without a rowid. It cannot seek in such a table, so it loses the rows between the
// first damaged page and the last.
func (s *scanner) scanFromBothEnds(ctx context.Context, t *table, visit func(int64, row) error) error {
	torn, err := s.query(ctx, t, "0", "", visit)
	if torn {
		s.tear(t, "table "+t.Name, "some rows cannot be read")
		_, err = s.query(ctx, t, "0", "ORDER BY "+strings.Join(t.key, " DESC, ")+" DESC", visit)
	}
	return err
}

func from(key int64) string { return fmt.Sprintf("WHERE rowid >= %d ORDER BY rowid", key) }

func (s *scanner) scanByRowid(ctx context.Context, t *table, visit func(int64, row) error) error {
	for next := int64(0); ; {
		torn, err := s.query(ctx, t, "rowid", from(next), func(key int64, values row) error {
			if key < next {
				s.tear(t, "table "+t.Name, "rows are out of order")
			} else {
				next = min(key, math.MaxInt64-1) + 1
			}
			return visit(key, values)
		})
		if err != nil || !torn {
			return err
		}
		resume, found, err := s.nextReadable(ctx, t, next)
		s.reportGap(t, next, resume, found)
		if err != nil || !found {
			s.noteLoss(t, next, math.MaxInt64)
			return err
		}
		s.noteLoss(t, next, resume-1)
		next = resume
	}
}

func (s *scanner) reportGap(t *table, first, resume int64, found bool) {
	before, after := s.place(t, max(first-1, 0), nil)
	beyond, until := s.place(t, resume, nil)
	switch {
	case first > 0 && found && before == beyond:
		s.tear(t, before, fmt.Sprintf("what lies between %d and %d cannot be read", after, until))
	case first == 0 && !found:
		s.tear(t, before, "nothing in it can be read")
	default:
		if first > 0 {
			s.tear(t, before, fmt.Sprintf("whatever follows %d cannot be read", after))
		}
		if found {
			s.tear(t, beyond, fmt.Sprintf("whatever precedes %d cannot be read", until))
		}
	}
}

// nextReadable finds the first readable row after the key failing. It probes in growing steps, and then searches back
// between the last two probes.
func (s *scanner) nextReadable(ctx context.Context, t *table, failing int64) (key int64, found bool, err error) {
	ctx = context.WithoutCancel(ctx) // the probes are few and short, and would each cost a goroutine
	reads := func(start int64) bool {
		var torn bool
		torn, err = s.query(ctx, t, "rowid", from(start), func(first int64, _ row) error {
			if first >= start {
				key, found = first, true
			}
			return errStop
		})
		return !torn
	}
	var good int64
	for probes, step := 0, int64(1); ; probes++ {
		good = failing + min(step, math.MaxInt64-failing)
		if reads(good) || err != nil {
			break
		} else if good == math.MaxInt64 {
			return 0, false, nil
		}
		failing = good
		if probes >= closeProbes {
			step += min(step/4+1, math.MaxInt64-step)
		}
	}
	for err == nil && good-failing > 1 {
		if middle := failing + (good-failing)/2; reads(middle) {
			good = middle
		} else {
			failing = middle
		}
	}
	return key, found, err
}
