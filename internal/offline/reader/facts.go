package reader

import "context"

// exists reports whether a query gives any row.
func (f *File) exists(ctx context.Context, query string, args ...any) (exists bool, err error) {
	err = f.Read(ctx, func(c *Conn) error { return c.GetContext(ctx, &exists, `SELECT EXISTS (`+query+`)`, args...) })
	return exists, err
}

// IsFiltered reports whether the file is a snapshot that has left out messages for their content.
func (f *File) IsFiltered(ctx context.Context) (bool, error) {
	return f.exists(ctx, `SELECT 1 FROM omission WHERE kind IN ('filter', 'unparsed')`)
}

// IsPartial reports whether the file is a snapshot that has left out messages for their content or their age.
func (f *File) IsPartial(ctx context.Context) (bool, error) {
	return f.exists(ctx, `SELECT 1 FROM omission WHERE kind IN ('filter', 'unparsed', 'span')`)
}

// HasOriginAmongOthers reports whether the file has had messages from the origin of this name, and from another.
func (f *File) HasOriginAmongOthers(ctx context.Context, name string) (bool, error) {
	return f.exists(ctx, `SELECT 1 FROM origin WHERE name = ?1 AND EXISTS (SELECT 1 FROM origin WHERE name != ?1)`, name)
}
