package selection

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/coney/coney/internal/offline/reader"
)

func messages(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), "message", "")
}

// RedactionNotes returns what a user should hear about the redaction, once every message has been through Keep.
func (s *Selection) RedactionNotes() (notes []string) {
	if s.Unparsed > 0 {
		notes = append(notes, fmt.Sprintf("left out %s that could not be redacted, since the body cannot be parsed as JSON", messages(s.Unparsed)))
	}
	if s.OfCondition == s.Unparsed {
		return notes
	}
	for i, path := range s.Redact {
		if s.FromPaths[i] == 0 {
			notes = append(notes, fmt.Sprintf("no body has a value at %s, so that path removed nothing", path))
		}
	}
	for i, name := range s.DropHeaders {
		if s.FromHeaders[i] == 0 {
			notes = append(notes, fmt.Sprintf("no message has the header %q, so none was dropped", name))
		}
	}
	return notes
}

// DamageNotes says how many messages were left out as damaged, if any were.
func (s *Selection) DamageNotes() []string {
	if s.Damaged == 0 {
		return nil
	}
	return []string{"left out " + messages(s.Damaged) + " that failed the checksum"}
}

// IsNarrow reports whether the options select among the messages of the chosen destinations.
func (s *Selection) IsNarrow() bool {
	return s.Filters() || s.Span != (reader.Span{}) || s.after != nil
}

// WhyEmpty says why no message of some destinations in a file was selected. It may read the times of all their messages.
func (s *Selection) WhyEmpty(ctx context.Context, f *reader.File, from []reader.Destination) (string, error) {
	if s.Seen > 0 && s.Span == (reader.Span{}) {
		return s.WhyNoneMatched(), nil
	}
	var count int64
	first, last := reader.Time(math.MaxInt64), reader.Time(math.MinInt64)
	for i := range from {
		content, err := f.Survey(ctx, &from[i])
		if err != nil {
			return "", err
		}
		if content.First.IsZero() {
			continue
		}
		count += content.Messages
		if content.First.Before(first) {
			first = content.First
		}
		if content.Last.After(last) {
			last = content.Last
		}
	}
	if s.Seen > 0 && count > s.Seen {
		return s.WhyNoneMatched() + fmt.Sprintf(". Others are outside the span: the messages are from %s to %s UTC", utc(first), utc(last)), nil
	} else if s.Seen > 0 {
		return s.WhyNoneMatched(), nil
	}
	return nothingSelected + s.whyNoneSeen(count, first, last), nil
}

func utc(t time.Time) string { return t.UTC().Format(time.DateTime) }

const nothingSelected = "nothing was selected: "

// WhyNoneMatched is WhyEmpty for a selection that has no span of time.
func (s *Selection) WhyNoneMatched() string {
	quoted := func(values []string) string {
		return strings.Trim(strings.ReplaceAll(fmt.Sprintf("%q", values), `" "`, `" or "`), "[]")
	}
	among := func(n int64) string { return nothingSelected + "of " + messages(n) + ", none " }
	switch {
	case s.Seen == 0:
		return nothingSelected + "there are no messages"
	case s.OfKey == 0:
		return among(s.Seen) + "has a key that matches " + quoted(s.Keys) + "; * stands for one word between dots, and # for any number"
	case s.OfOrigin == 0:
		return among(s.OfKey) + "has the origin " + quoted(s.Origins) + "; only merged, imported and forwarded entries have one"
	case s.OfText == 0:
		return among(s.OfOrigin) + fmt.Sprintf("has the text %q", s.Text)
	case s.OfCondition > 0:
		return among(s.OfCondition) + "could be redacted"
	case s.where.Names("body"):
		return among(s.OfText) + "meets the condition; body is a blob, so search the column text instead"
	}
	return among(s.OfText) + "meets the condition"
}

// whyNoneSeen is given the count and the times of all the messages that there are.
func (s *Selection) whyNoneSeen(count int64, first, last time.Time) string {
	held := fmt.Sprintf("the messages are from %s to %s UTC", utc(first), utc(last))
	switch {
	case count == 0:
		return "there are no messages"
	case s.Span == (reader.Span{}) && s.after != nil:
		return "nothing is newer than the earlier snapshot"
	case s.Span == (reader.Span{}):
		return "no message has one of those offsets"
	case s.usesClock && last.Before(s.Span.Since):
		end := last.Add(time.Second).Truncate(time.Second).Format(time.RFC3339)
		return fmt.Sprintf("%s, and an age counts back from the present, %s; to count back from the last message, add --until %s", held, utc(time.Now()), end)
	case s.after != nil:
		return held + ", and none in the span is newer than the earlier snapshot"
	}
	return held + ", and the span has none"
}
