package web

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var bindingRoutes = []endpoint{
	{"GET /api/bindings", bindings.list},
	{"GET /api/bindings/{vhost}", bindings.list},
	{"GET /api/queues/{vhost}/{queue}/bindings", bindings.list},
	{"GET /api/exchanges/{vhost}/{source}/bindings/source", bindings.list},
	{"GET /api/exchanges/{vhost}/{exchange}/bindings/destination", bindings.list},
	{"GET /api/bindings/{vhost}/e/{source}/q/{queue}", bindings.list},
	{"GET /api/bindings/{vhost}/e/{source}/e/{exchange}", bindings.list},
	{"POST /api/bindings/{vhost}/e/{source}/q/{queue}", (*request).bind},
	{"POST /api/bindings/{vhost}/e/{source}/e/{exchange}", (*request).bind},
	{"GET /api/bindings/{vhost}/e/{source}/q/{queue}/{properties}", bindings.showOne},
	{"GET /api/bindings/{vhost}/e/{source}/e/{exchange}/{properties}", bindings.showOne},
	{"DELETE /api/bindings/{vhost}/e/{source}/q/{queue}/{properties}", (*request).unbind},
	{"DELETE /api/bindings/{vhost}/e/{source}/e/{exchange}/{properties}", (*request).unbind},
}

type bindingInfo struct {
	rabbit.Binding
	PropertiesKey string `json:"properties_key"`
}

// propertiesKey distinguishes the bindings that have the same source and destination. For a binding without arguments
// the key is the same as RabbitMQ's, because scripts construct it themselves.
func propertiesKey(b core.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.Key), "~", "%7E")
	if len(b.Headers) == 0 {
		return cmp.Or(key, "~")
	}
	sorted := slices.SortedStableFunc(slices.Values(b.Headers), func(a, b message.Field) int { return strings.Compare(a.Name, b.Name) })
	arguments, _ := codec.EncodeTable(sorted)
	sum := sha256.Sum256([]byte(arguments))
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

// matchesPath reports whether a binding matches every placeholder of the request's path.
func (r *request) matchesPath(b core.Binding) bool {
	fits := func(placeholder, value string) bool { return cmp.Or(r.path[placeholder], value) == value }
	target, other := "queue", "exchange"
	if b.ToExchange {
		target, other = other, target
	}
	endsFit := fits("source", cmp.Or(b.Exchange, defaultExchange)) && fits(target, b.Destination) && r.path[other] == ""
	if !endsFit {
		return false
	}
	wanted := r.path["properties"]
	isPlainKey := len(b.Headers) == 0 && wanted == b.Key
	return wanted == "" || isPlainKey || wanted == propertiesKey(b)
}

var bindings = resource[core.BindingDefinition, bindingInfo]{
	(*request).findBindings,
	func(_ *request, b core.BindingDefinition) bindingInfo {
		return bindingInfo{rabbit.BindingOf(b), propertiesKey(b.Binding)}
	},
}

func (r *request) findBindings() core.Listing[core.BindingDefinition] {
	filter := core.BindingFilter{Source: r.path["source"], Destination: r.path["queue"] + r.path["exchange"]}
	listing := core.Bindings(r.scope(""), filter)
	if filter == (core.BindingFilter{}) {
		return listing
	}
	listing = listing.Where(func(b core.BindingDefinition) bool { return r.matchesPath(b.Binding) })
	return func(tx *store.Tx, s *core.Session) ([]core.Item[core.BindingDefinition], bool, error) {
		if err := r.checkEnds(tx, s); err != nil {
			return nil, false, err
		}
		return listing(tx, s)
	}
}

// checkEnds refuses a path that names a queue or an exchange which the caller cannot find.
func (r *request) checkEnds(tx *store.Tx, s *core.Session) (err error) {
	if name := r.path["queue"]; name != "" {
		_, _, err = lookUp(tx, s, r.queuesNamed(name))
	}
	for _, name := range []string{r.path["source"], r.path["exchange"]} {
		if name != "" && err == nil {
			_, _, err = lookUp(tx, s, r.exchangesNamed(name))
		}
	}
	return err
}

func exchangeNamed(inPath string) string {
	if inPath == defaultExchange {
		return ""
	}
	return inPath
}

func (r *request) bind() error {
	given, err := decode[rabbit.Binding](r)
	if err != nil {
		return err
	}
	b := given.Definition().Binding
	b.Exchange, b.Destination, b.ToExchange = exchangeNamed(r.path["source"]), r.path["queue"]+r.path["exchange"], r.path["exchange"] != ""
	err = r.do(func(tx *store.Tx, s *core.Session) error { return s.Bind(tx, b) })
	if err == nil {
		r.w.Header().Set("Location", url.PathEscape(b.Destination)+"/"+url.PathEscape(propertiesKey(b)))
	}
	return r.done(true, err)
}

func (r *request) unbind() error {
	listing := r.findBindings()
	var found []core.BindingDefinition
	return r.remove(func(tx *store.Tx, s *core.Session) error {
		items, more, err := listing(tx, s)
		if err := cmp.Or(s.Permit(auth.MayWrite, r.path["queue"]+r.path["exchange"]), err); err != nil {
			return err
		}
		for _, item := range items {
			found = append(found, item.Describe())
		}
		// A routing key as typed may equal another binding's encoded properties_key. The encoded match then wins.
		exact := slices.IndexFunc(found, func(b core.BindingDefinition) bool { return propertiesKey(b.Binding) == r.path["properties"] })
		if exact < 0 && more {
			return core.ErrNotYet
		} else if len(found) == 0 {
			return fault.New(message.ErrNotFound, "no binding there has the properties_key %.255q", r.path["properties"])
		}
		return s.Unbind(tx, found[max(exact, 0)].Binding)
	})
}
