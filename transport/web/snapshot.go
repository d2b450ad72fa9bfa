package web

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// snapshot sends a copy of the file without credentials. It first writes the copy to the temporary folder.
func (r *request) snapshot() error {
	if err := r.do(func(_ *store.Tx, s *core.Session) error { return s.RequireAdmin() }); err != nil {
		return err
	}
	select {
	case r.snapshots <- struct{}{}:
		defer func() { <-r.snapshots }()
	default:
		return fault.New(message.ErrLimit, "another snapshot is being downloaded")
	}
	folder, err := os.MkdirTemp("", "coney-snapshot-")
	if err != nil {
		return err
	}
	defer portable.RemoveAll(folder) //nolint:errcheck // The response has been sent, so an error cannot be reported.
	source, err := reader.Open(r.Context(), r.coreBroker.Config().Path)
	if err != nil {
		return err
	}
	path := filepath.Join(folder, "snapshot.db")
	if err := errors.Join(snapshot.Write(r.Context(), source, path, snapshot.Options{}), source.Close()); err != nil {
		return err
	}
	return r.sendFile(path, "coney-"+time.Now().UTC().Format("2006-01-02T150405Z")+".db")
}

func (r *request) sendFile(path, name string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It was only read.
	info, err := file.Stat()
	if err != nil {
		return err
	}
	h := r.w.Header()
	h.Set("Content-Type", "application/vnd.sqlite3")
	h.Set("Content-Disposition", `attachment; filename="`+name+`"`)
	h.Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	_, _ = io.Copy(r, file) // the client detects a failure by Content-Length
	return nil
}
