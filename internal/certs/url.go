package certs

import (
	"cmp"
	"maps"
	"net/url"
	"slices"

	"github.com/coney/coney/internal/fault"
)

// PathParameters are the URL parameters whose values are paths of files. RabbitMQ uses the same names.
var PathParameters = []string{"cacertfile", "certfile", "keyfile"}

const nameParameter = "server_name_indication"

// IsSecure reports whether a broker's URL asks for TLS.
func IsSecure(u *url.URL) bool {
	return u.Scheme == "coneys" || u.Scheme == "amqps" || u.Scheme == "rediss" || u.Scheme == "mqtts"
}

// FromURL returns the files that a URL's query names, and the name that the server's certificate must have.
func FromURL(u *url.URL) (files Files, serverName string, err error) {
	query, err := url.ParseQuery(u.RawQuery)
	known := func(name string) bool { return name == nameParameter || slices.Contains(PathParameters, name) }
	switch {
	case err != nil || len(slices.DeleteFunc(slices.Collect(maps.Keys(query)), known)) > 0:
		// The error does not quote the query, which may be the rest of a password that contains a ?.
		return files, "", fault.Invalid("after ? a URL takes only cacertfile, certfile, keyfile and %s", nameParameter)
	case len(query) > 0 && !IsSecure(u):
		return files, "", fault.Invalid("certificates need a URL that starts with %ss://", u.Scheme)
	}
	files = Files{CA: query.Get("cacertfile"), Cert: query.Get("certfile"), Key: query.Get("keyfile")}
	return files, cmp.Or(query.Get(nameParameter), u.Hostname()), nil
}
