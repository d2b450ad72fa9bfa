package web

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// longestMarkHeader is the longest mark that is sent as a header, since clients limit the size of headers.
const longestMarkHeader = 4 << 10

// snapshot sends a snapshot. A request for a range continues the last download of the same user and query.
func (r *request) snapshot() error {
	options := snapshot.Options{Vhost: r.vhost()}
	err := r.do(func(_ *store.Tx, s *core.Session) error { return s.RequireAdmin() })
	if err == nil {
		err = setOptions(r, &options)
	}
	if err != nil {
		return err
	} else if r.URL.Query().Has("vhost") && len(options.Streams)+len(options.Queues) == 0 {
		return fault.Invalid("option vhost only says where stream and queue are; without those, a snapshot has every vhost")
	}
	user, err := fetch(r, func(tx *store.Tx, s *core.Session) (string, error) {
		tx.ForceSync() // or the transaction may stay open, and hide its rows from the snapshot
		return s.User(), native.PermitSnapshot(s, &options)
	})
	if err != nil {
		return err
	}
	all := native.DownloadsOf(r.coreBroker)
	d, err := r.startSnapshot(all, "HTTP "+strconv.Quote(user)+r.URL.RawQuery, options)
	if err != nil {
		return err
	}
	defer d.Send()()
	for isReady := false; !isReady; {
		if isReady, err = d.Await(r.Context()); err != nil {
			all.Delete(d)
			return err
		}
	}
	name, contentType := "coney-"+time.Now().UTC().Format("2006-01-02T150405Z")+".db", "application/vnd.sqlite3"
	if options.Zstd {
		name, contentType = name+".zst", "application/zstd"
	}
	h := r.w.Header()
	h.Set("Content-Type", contentType)
	h.Set("Content-Disposition", `attachment; filename="`+name+`"`)
	h.Set("ETag", `"`+d.Checksum+`"`)
	if len(d.Mark) <= longestMarkHeader {
		h.Set("Coney-Mark", d.Mark)
	}
	r.addNotes(noteHeader, d.Notes)
	http.ServeContent(pacedWriter{r.w, r}, r.Request, "", time.Time{}, io.NewSectionReader(d, 0, d.Bytes))
	return nil
}

const noteHeader = "Coney-Note"

func (r *request) addNotes(header string, notes []string) {
	for _, note := range notes {
		r.w.Header().Add(header, strconv.QuoteToASCII(note))
	}
}

// startSnapshot returns the snapshot that the request continues, or else begins a new one.
func (r *request) startSnapshot(all *snapshot.Downloads, name string, options snapshot.Options) (*snapshot.Download, error) {
	resumes := r.Header.Get("Range") != "" && !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-")
	kept, replacesUnfinished := all.Find(name), false
	switch {
	case kept != nil && !resumes && kept.IsBeingSent():
		return nil, fault.New(message.ErrLimit, "the same snapshot is being downloaded already")
	case kept != nil && !resumes:
		replacesUnfinished = !kept.IsFinished()
		all.Delete(kept)
	case (kept == nil || kept.IsAmbiguous.Load()) && resumes && r.Header.Get("If-Range") == "":
		// A part of a new snapshot would spoil the client's file.
		return nil, &httpError{http.StatusPreconditionFailed, "gone", "that snapshot is no longer kept: download it again from its start"}
	}
	d, err := all.Start(name, options)
	if err == nil && replacesUnfinished {
		d.IsAmbiguous.Store(true)
	}
	return d, err
}

// pacedWriter is a response that gives up on a client that does not read.
type pacedWriter struct {
	http.ResponseWriter
	request *request
}

func (w pacedWriter) Write(b []byte) (int, error) { return w.request.Write(b) }
