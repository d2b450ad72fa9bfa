package reader

import "context"

// Omissions say what was left out when the file was taken as a snapshot.
type Omissions struct {
	// Redactions is empty unless the file was redacted.
	Redactions []Redaction `json:"redactions,omitempty"`
	// Selection says that messages were chosen by their content.
	Selection bool `json:"selection,omitempty"`
}

// The kinds of redaction.
const (
	RedactedPath     = "path"
	RedactedHeader   = "header"
	RedactedUnparsed = "unparsed"
)

// Redaction is a row of the view redactions.
type Redaction struct {
	Kind     string `json:"kind"`
	Name     string `json:"name,omitempty"`
	Messages int64  `json:"messages"`
}

func (c *Conn) omissions(ctx context.Context) (o Omissions, err error) {
	err = c.SelectContext(ctx, &o.Redactions, `SELECT kind, name, messages FROM redactions ORDER BY kind = 'unparsed', kind DESC, name`)
	if err != nil {
		return o, err
	}
	err = c.GetContext(ctx, &o.Selection, `SELECT EXISTS (SELECT 1 FROM omission WHERE kind = 'filter')`)
	return o, err
}
