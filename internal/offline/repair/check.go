package repair

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
)

// Check verifies a file's pages, every message's checksum, and the rules of the format. It returns damage in the
// report. An error means that the file could not be examined.
func Check(ctx context.Context, name string) (report Report, err error) {
	tables, err := ourTables()
	if err != nil {
		return report, err
	}
	err = read(ctx, name, func(c *reader.Conn, flaw error) error {
		report = Report{Findings: []Finding{}}
		s := newScanner(ctx, c, &report, flaw == nil || isCutShort(flaw))
		if flaw != nil {
			report.add("the file", flaw.Error())
		} else if err := s.checkPages(ctx); err != nil {
			return err
		}
		for i := range tables {
			if err := s.scan(ctx, &tables[i], func(row) error { return nil }); err != nil {
				return err
			}
		}
		if flaw == nil { // otherwise the schema may not be coney's, and the rules must not run on it
			return s.checkRules(ctx)
		}
		return ctx.Err()
	})
	return report, err
}

// ourTables returns the tables of a new file. Callers must not change them.
var ourTables = sync.OnceValues(func() ([]table, error) {
	ctx := context.Background()
	blank, err := reader.Connect(ctx, ":memory:")
	if err != nil {
		return nil, err
	}
	tables, err := createFile(ctx, blank)
	return tables, errors.Join(err, blank.Close())
})

// isCutShort reports whether a file failed to open because it is truncated, and not because of its schema.
func isCutShort(flaw error) bool { return strings.Contains(flaw.Error(), "cut short") }

func (s *scanner) checkPages(ctx context.Context) error {
	damage, err := s.conn.CheckPages(ctx, "integrity_check")
	if isDamage(err) {
		damage, err = append(damage, "it is malformed"), nil
	}
	for _, problem := range damage {
		s.report.add("the file", problem)
	}
	return err
}

func (s *scanner) checkRules(ctx context.Context) error {
	for _, r := range allRules() {
		var ids []int64
		err := s.conn.SelectContext(ctx, &ids, format.Expand(r.broken))
		if err != nil && len(s.report.Findings) == 0 { // in a file that is known to be damaged, a failure is expected
			return err
		}
		for _, id := range ids {
			s.report.add(cmp.Or(s.targets[id], "the file"), r.problem)
		}
	}
	return ctx.Err()
}
