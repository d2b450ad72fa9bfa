package repair

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/coney/coney/internal/offline/reader"
)

// Check verifies a file's pages, every message's checksum, and the rules of the format. Damage is in
// the report; an error says that the file could not be looked at.
func Check(ctx context.Context, name string) (report Report, err error) {
	blank, err := reader.Connect(ctx, ":memory:")
	if err != nil {
		return report, err
	}
	tables, err := createFile(ctx, blank)
	if err := errors.Join(err, blank.Close()); err != nil {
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
		if flaw == nil { // or else its schema may not be ours
			return s.checkRules(ctx)
		}
		return ctx.Err()
	})
	return report, err
}

// isCutShort reports whether a file's flaw lies in its pages, not in what its schema says.
func isCutShort(flaw error) bool { return strings.Contains(flaw.Error(), "cut short") }

func (s *scanner) checkPages(ctx context.Context) error {
	var verdicts []string
	err := s.conn.SelectContext(ctx, &verdicts, "PRAGMA integrity_check(10)")
	if isDamage(err) {
		verdicts, err = append(verdicts, "it is malformed"), nil
	}
	for line := range strings.Lines(strings.Join(verdicts, "\n")) {
		if line = strings.TrimSpace(line); line != "ok" && !strings.HasPrefix(line, "***") {
			s.report.add("the file", line)
		}
	}
	return err
}

func (s *scanner) checkRules(ctx context.Context) error {
	for _, r := range rules {
		var ids []int64
		if err := s.conn.SelectContext(ctx, &ids, macros.Replace(r.broken)); err != nil && len(s.report.Findings) == 0 {
			return err // in a file that is known to be damaged, it is no news
		}
		for _, id := range ids {
			s.report.add(cmp.Or(s.targets[id], "the file"), r.problem)
		}
	}
	return ctx.Err()
}
