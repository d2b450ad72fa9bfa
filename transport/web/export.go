package web

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/ship/jsonl"
	"github.com/coney/coney/internal/ship/replay"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type exportOptions struct {
	selection.Options
	CSV bool `opt:"csv"`
	// Arrival makes since and until go by the times of arrival.
	Arrival bool `opt:"arrival"`
}

// permit refuses a session that may not read what the options select. A condition is SQL, which only an administrator
// may run.
func (o *exportOptions) permit(s *core.Session) error {
	names := slices.Concat(o.Streams, o.Queues)
	if len(names) == 0 || o.Where != "" {
		return s.RequireAdmin()
	}
	for _, name := range names {
		if err := s.PermitReading(name); err != nil {
			return err
		}
	}
	return nil
}

// export sends messages as JSON Lines or CSV, while it reads them.
func (r *request) export() (err error) {
	var options exportOptions
	invalid := setOptions(r, &options)
	err = r.do(func(tx *store.Tx, s *core.Session) error {
		if err := cmp.Or(invalid, options.permit(s)); err != nil {
			return err
		}
		tx.ForceSync() // or the transaction may stay open, and hide its rows from the export
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case r.exports <- struct{}{}:
		defer func() { <-r.exports }()
	default:
		return fault.New(message.ErrLimit, "%d other exports are being downloaded", cap(r.exports))
	}
	chosen, err := selection.New(r.Context(), options.Options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, chosen.Close()) }()
	if options.Arrival {
		chosen.GoByArrival()
	}
	f, err := reader.OpenDamaged(r.Context(), r.coreBroker.File())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	parts, notes, err := replay.Parts(r.Context(), f, r.vhost(), chosen)
	if err != nil {
		return err
	}
	player, err := replay.NewPlayer(r.Context(), parts, replay.Options{Selection: chosen})
	if err != nil {
		return err
	}
	r.addNotes(noteHeader, notes)
	encoder := jsonl.Encoder{ShowsKinds: replay.HasListsOrDelayed(parts)}
	contentType, head, encode := "application/jsonl", "", encoder.AppendLine
	if options.CSV {
		contentType, head, encode = "text/csv; charset=utf-8", encoder.CSVHead(), encoder.AppendRow
	}
	return r.stream(contentType, func(a *answer) error {
		a.unsent = append(a.unsent, head...)
		err := player.Play(r.Context(), func(entries []reader.Entry) (int, error) {
			for i := range entries {
				a.unsent = encode(a.unsent, &entries[i])
			}
			return len(entries), a.send()
		})
		if err != nil {
			return err
		}
		header := noteHeader
		if a.started {
			header = http.TrailerPrefix + noteHeader
		}
		notes, err := player.Notes(r.Context())
		r.addNotes(header, append(notes, chosen.DamageNotes()...))
		return err
	})
}
