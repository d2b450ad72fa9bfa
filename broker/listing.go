package broker

import (
	"context"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// collect reads a whole listing. The loop describes a few items at a time, and serves others in between.
func collect[T any](ctx context.Context, v *Vhost, listing core.Listing[T]) (all []T, _ error) {
	reader := listing.Reader()
	for more := true; more; {
		some, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) (some []T, err error) {
			some, more, err = reader.Read(tx, s)
			return some, err
		})
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}
