package core

import (
	"cmp"
	"context"
)

// File returns the file that the broker holds or shows, for those who read it directly.
func (b *Broker) File() string { return cmp.Or(b.config.View, b.config.Path) }

// ReadFile lets an administrator read the file on a goroutine that Close interrupts and waits for.
func (s *Session) ReadFile(read func(ctx context.Context, path string)) (*NotYet, error) {
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	}
	return s.broker.InBackground(func(closing context.Context) { read(closing, s.broker.File()) })
}
