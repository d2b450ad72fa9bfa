// Package viewer runs a broker on a received file, for looking at it.
//
//   - The file is only read, and nothing is made beside it. It is copied only where package reader needs a copy.
//   - It is not trusted: it passes the checks of package reader first.
//   - Nothing in it expires or is forwarded, and its users and tokens do not count.
package viewer

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/overlay"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
)

// View is an open file.
type View struct {
	Broker *broker.Broker
	// IsPartial says that the file is a snapshot that has left out some messages.
	IsPartial bool

	name    string
	checked *reader.File // it keeps the copy that is shown in place of a compressed file
	overlay *overlay.Overlay
}

// Open opens a file that no broker holds.
func Open(ctx context.Context, name string) (*View, error) {
	checked, err := reader.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	v := &View{name: name, checked: checked}
	if err := v.start(ctx); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

func (v *View) start(ctx context.Context) error {
	isPartial, err := v.checked.IsPartial(ctx)
	v.IsPartial = isPartial
	if err := errors.Join(err, v.checked.Release()); err != nil {
		return err
	}
	path, err := lock.Resolve(v.name)
	if err != nil {
		return err
	}
	if lock.Holder(path) != nil {
		return fault.New(message.ErrLocked, "a broker has %s: use its console, or open a copy that coney snapshot makes", v.name)
	}
	if v.overlay, err = overlay.New(v.checked.Path()); err != nil {
		return err
	}
	config := core.Config{VFS: v.overlay.VFS, View: v.checked.Path(), ViewName: path}
	if config.Path, err = v.overlay.StandIn(); err != nil {
		return err
	}
	err = store.MigrateCopy(config.Path, config.VFS)
	if err == nil {
		err = freeze(ctx, config.Path, config.VFS, v.checked.Additions())
	}
	if err != nil {
		return store.Describe(v.name, err)
	}
	v.Broker, err = broker.OpenConfig(config)
	return err
}

// freeze makes the overlay what a snapshot would be: frozen, without credentials, and in no cluster. It also
// drops the indexes that a user has added, since the broker's writes would run their expressions.
func freeze(ctx context.Context, path, vfsName string, additions []string) error {
	query := url.Values{"vfs": {vfsName}, "_pragma": {"locking_mode(EXCLUSIVE)"}, "_defensive": {"1"}}
	c, err := reader.Connect(ctx, store.URI(path, query.Encode()))
	if err != nil {
		return err
	}
	for _, what := range additions {
		if index, isIndex := strings.CutPrefix(what, "index "); isIndex && err == nil {
			_, err = c.ExecContext(ctx, `DROP INDEX "`+strings.ReplaceAll(index, `"`, `""`)+`"`)
		}
	}
	if err == nil {
		_, err = c.ExecContext(ctx, `INSERT OR REPLACE INTO frozen (id, time, next_id) SELECT 1, ?, next_id FROM meta`, time.Now().UnixMilli())
	}
	for i := range format.Tables {
		if table := &format.Tables[i]; err == nil && (table.Access == format.Secret || table.PerNode) {
			_, err = c.ExecContext(ctx, "DELETE FROM "+table.Name)
		}
	}
	return errors.Join(err, c.Close())
}

// Close stops the broker, and removes the scratch folder.
func (v *View) Close() (err error) {
	if v.Broker != nil {
		err = v.Broker.Close()
		if err != nil && v.overlay.FileChanged() {
			err = fault.New(message.ErrConflict, "%s changed while it was being shown: open it again", v.name)
		}
	}
	if v.overlay != nil {
		err = errors.Join(err, v.overlay.Close())
	}
	return errors.Join(err, v.checked.Close())
}
