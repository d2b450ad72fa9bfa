// Package console serves the web console and the JavaScript client. docs/console.md describes them.
//
//   - It serves only files that are the same for everyone. All data goes over /ws, with its user's rights.
//   - The pages can load nothing from elsewhere, cannot be framed, and cannot turn text into markup or code.
package console

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/coney/coney/internal/server/httpd"
)

//go:embed assets
var assets embed.FS

// compression is "gzip" in a release. packaging/build sets it, and embeds each asset compressed under its own name.
var compression string

func readAsset(name string) ([]byte, error) {
	content, err := assets.ReadFile(name)
	if err != nil || compression != "gzip" {
		return content, err
	}
	r, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// policy is the content security policy. It allows no trusted types, so any use of innerHTML or a similar API throws.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes replaces the system's MIME table, which may be missing or wrong.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".ts":   "text/plain; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Mount adds a route for each file, with the console at /.
func Mount(mux *http.ServeMux, guard httpd.Guard) {
	// Embedded files cannot fail to be read.
	_ = fs.WalkDir(assets, "assets", func(name string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() {
			route := strings.Replace(strings.TrimPrefix(name, "assets"), "index.html", "{$}", 1)
			mux.Handle("GET "+route, file{name, guard})
		}
		return nil
	})
}

type file struct {
	name  string
	guard httpd.Guard
}

func (f file) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Vary", "Origin")
	if err := f.guard.Check(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	if origin := r.Header.Get("Origin"); origin != "" { // the guard has allowed this origin, so its pages may import coney.js
		h.Set("Access-Control-Allow-Origin", origin)
	}
	content, err := readAsset(f.name)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	h.Set("Content-Type", contentTypes[path.Ext(f.name)])
	h.Set("Cache-Control", "no-cache")
	h.Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
