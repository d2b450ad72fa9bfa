package web

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// options returns the query's parameters as the options of a native verb.
func (r *request) options() (all []option.Pair, _ error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fault.Invalid("the query is malformed: %v", err)
	}
	if inPath, given := r.path["vhost"]; len(query["vhost"]) > 1 || given && query.Has("vhost") && query.Get("vhost") != inPath {
		return nil, fault.Invalid("the request names more than one vhost")
	}
	delete(query, "vhost")
	for _, name := range slices.Sorted(maps.Keys(query)) {
		for _, text := range query[name] {
			all = append(all, option.Pair{Name: name, Text: text})
		}
	}
	return all, nil
}

// setOptions stores the query's parameters in the fields of options. It refuses one that is unknown, empty or repeated.
func setOptions[T any](r *request, options *T) error {
	pairs, err := r.options()
	if err != nil {
		return err
	}
	return option.SetStrictly(options, pairs...)
}

// setOptionsOfBroker is setOptions for a route that takes no vhost in its query.
func setOptionsOfBroker[T any](r *request, options *T) error {
	if r.URL.Query().Has("vhost") {
		return fault.Invalid(`unknown option "vhost"`)
	}
	return setOptions(r, options)
}

// verb makes a route that runs a verb of the native protocol. The routes that RabbitMQ lacks work this way. The path's
// placeholders must have the names of the verb's arguments.
func verb(name string) func(*request) error {
	v := native.Lookup(name)
	return func(r *request) error {
		options, err := r.options()
		if err != nil {
			return err
		}
		var args []string
		for _, arg := range v.Args {
			args = append(args, r.path[arg])
		}
		ctx := r.Context()
		if r.Method == http.MethodPost || r.Method == http.MethodDelete { // a change that takes several batches is finished even if the client leaves
			ctx = context.WithoutCancel(ctx)
		}
		return r.stream("application/json", func(a *answer) error {
			return v.Call(ctx, r.coreBroker, native.Call{Peer: r.peer, Vhost: r.vhost(), Args: args, Options: options}, a)
		})
	}
}

type receipt struct {
	OK        bool       `opt:"ok"`
	Routed    bool       `opt:"routed,always"`
	Duplicate bool       `opt:"duplicate"`
	Offset    *int64     `opt:"offset"`
	ID        message.ID `opt:"id"`
}

func (r *request) publishRaw() error {
	options, err := r.options()
	if err != nil {
		return err
	}
	return r.withBody(r.coreBroker.Config().MaxMessageBytes, func(body []byte) error {
		// The broker keeps the body, so clone it to drop the buffer's spare capacity.
		p, err := publication.New(r.path["name"], options, slices.Clone(body))
		if err != nil {
			return err
		}
		if given := r.Header.Get("Content-Type"); given != "application/x-www-form-urlencoded" { // curl's default type says nothing about the body
			p.Message.ContentType = cmp.Or(p.Message.ContentType, given)
		}
		got, err := fetch(r, func(tx *store.Tx, s *core.Session) (core.Receipt, error) { return s.Publish(tx, p) })
		if err != nil {
			return err
		}
		answer := receipt{OK: true, Routed: got.Routed, Duplicate: got.Duplicate}
		if got.Appended {
			answer.Offset, answer.ID = &got.Offset, got.ID
		}
		return reply(r, http.StatusOK, json.RawMessage(option.JSON(answer)))
	})
}
