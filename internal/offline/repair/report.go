// Package repair finds the damage in a file, and copies what is sound into a new one.
//
//   - It never changes the file that it reads, which may be live.
//   - It goes on past a page that cannot be read.
//   - A recovered file passes Check, and holds no message whose checksum fails.
package repair

import (
	"fmt"
	"slices"
	"strings"
)

// Report says what Check or Recover has found.
type Report struct {
	// Messages is how many rows of queues, streams and lists are sound.
	Messages int64     `json:"messages"`
	Findings []Finding `json:"findings"`
	// Additions lists what a user has added to the schema, each as in "table notes". They are not damage. Check does
	// not look at their rows, and Recover does not copy them.
	Additions []string `json:"additions,omitempty"`
}

// Finding is one kind of damage to one thing.
type Finding struct {
	// Subject is a queue, stream, list or table, or the file.
	Subject string `json:"subject"`
	Problem string `json:"problem"`
	// Rows is how many rows are damaged, if that is known. Positions lists the first of them.
	Rows      int64   `json:"rows,omitempty"`
	Positions []int64 `json:"positions,omitempty"`
}

// These bound a report, which could otherwise be endless for a badly damaged file.
const (
	maxFindings  = 1000
	maxPositions = 20
)

func (f Finding) String() string {
	text := f.Subject + ": " + f.Problem
	if f.Rows == 0 {
		return text
	}
	positions := strings.ReplaceAll(strings.Trim(fmt.Sprint(f.Positions), "[]"), " ", ", ")
	if more := f.Rows - int64(len(f.Positions)); more > 0 {
		positions += fmt.Sprintf(" and %d more", more)
	}
	return text + ", at " + positions
}

func (r *Report) add(subject, problem string, positions ...int64) {
	i := slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Subject == subject && f.Problem == problem })
	if i < 0 {
		if len(r.Findings) == maxFindings {
			r.Findings = append(r.Findings, Finding{Subject: "the file", Problem: "it has more damage than is listed"})
		}
		if len(r.Findings) > maxFindings {
			return
		}
		i, r.Findings = len(r.Findings), append(r.Findings, Finding{Subject: subject, Problem: problem})
	}
	f := &r.Findings[i]
	f.Rows += int64(len(positions))
	if len(f.Positions) < maxPositions {
		f.Positions = append(f.Positions, positions...)
	}
}
