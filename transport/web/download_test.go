package web_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/offline/reader"
)

func serveReadings(t *testing.T) server {
	t.Helper()
	s := serve(t, broker.Options{Sync: time.Hour}) // a download must have the writes that are not synced yet
	for _, name := range []string{"public", "private"} {
		s.expect(`PUT /api/queues/%2F/`+name+` {"type":"stream"}`, "201 ")
		s.expect(`POST /api/publish/`+name+`?key=pump.1 {"bar":1,"name":"secret"}`, "200 ")
		s.expect(`POST /api/publish/`+name+`?key=pump.2 {"bar":5,"name":"secret"}`, "200 ")
	}
	return s
}

// entriesOf returns the stream, offset and text of each entry in a downloaded snapshot.
func (s server) entriesOf(answer string) (entries string) {
	s.Helper()
	path := filepath.Join(s.TempDir(), "download")
	s.must(os.WriteFile(path, []byte(answer[len("200 "):]), 0o600))
	f, err := reader.Open(s.Context(), path)
	s.must(err)
	s.must(f.Read(s.Context(), func(c *reader.Conn) error {
		return c.GetContext(s.Context(), &entries, `SELECT coalesce(group_concat(printf('%s %d %s', stream, offset, text), '; '), '') FROM stream_entries`)
	}))
	s.must(f.Close())
	return entries
}

func TestASnapshotTakesTheOptionsOfTheCommandAndResumes(t *testing.T) {
	s := serveReadings(t)
	const slice = "GET /api/snapshot?stream=public&key=pump.%23&where=json->>'bar'>4&redact=$.name&zstd=true"
	s.expect(slice, "200 \x28\xb5\x2f\xfd")
	whole, header := s.call(slice)
	same(s, s.entriesOf(whole), `public 1 {"bar":5}`)
	s.expect(`POST /api/publish/public?key=pump.3 {"bar":6}`, "200 ")
	rest, _ := s.call(slice, "Range", "bytes=1000-")
	same(s, rest, "206 "+whole[len("200 ")+1000:])
	again, _ := s.call(slice, "Range", "bytes=1000-", "If-Range", `"another"`)
	same(s, again[:4], "200 ")
	if lost, _ := s.call(slice+"&since=1h", "Range", "bytes=1000-"); !strings.HasPrefix(lost, "412 ") {
		t.Errorf("a range of a snapshot that is not kept gave %.100q", lost)
	}
	newer, _ := s.call("GET /api/snapshot?after=" + header.Get("Coney-Mark") + "&stream=public")
	same(s, s.entriesOf(newer), `public 2 {"bar":6}`)
	first, _ := s.call("GET /api/snapshot", "Range", "bytes=0-5")
	same(s, first, "206 SQLite")
	s.expect("GET /api/snapshot", "200 SQLite")
	if rest, _ := s.call("GET /api/snapshot", "Range", "bytes=6-"); !strings.HasPrefix(rest, "412 ") {
		t.Errorf("the rest of a snapshot that was replaced gave %.100q", rest)
	}
	s.expect(`POST /api/publish/public not JSON`, "200 ")
	for _, route := range []string{"snapshot", "export"} {
		for query, note := range map[string]string{"key=none": "nothing was selected", "redact=name": "left out 1 message"} {
			if _, header := s.call("GET /api/" + route + "?" + query); !strings.Contains(header.Get("Coney-Note"), note) {
				t.Errorf("%s?%s has the headers %v", route, query, header)
			}
		}
	}
}

func TestAnExportNeedsOnlyTheRightToRead(t *testing.T) {
	s := serveReadings(t)
	s.expect(`PUT /api/users/keeper {"password":"p","tags":"administrator"}`, "201 ")
	admin, analyst := []string{"Authorization", "Basic a2VlcGVyOnA="}, []string{"Authorization", "Basic YTpw"}
	s.call(`PUT /api/users/a {"password":"p","tags":""}`, admin...)
	s.call(`PUT /api/permissions/%2F/a {"configure":"","write":"","read":"^public$"}`, admin...)
	got, _ := s.call("GET /api/export?stream=public&key=*.2&redact=name&csv=true", analyst...)
	if lines := strings.Split(got, "\r\n"); len(lines) != 3 || !strings.HasPrefix(lines[1], "public,1,") || !strings.HasSuffix(lines[1], `pump.2,,,"{""bar"":5}",`) {
		t.Errorf("got %q", got)
	}
	for _, query := range []string{"", "stream=public&stream=private", "stream=public&where=1"} {
		if got, _ := s.call("GET /api/export?"+query, analyst...); !strings.HasPrefix(got, "401 ") {
			t.Errorf("%s gave %q", query, got)
		}
	}
}

func TestOurRoutesRefuseAnOptionThatTheyWouldIgnore(t *testing.T) {
	s := serveReadings(t)
	for _, request := range []string{
		"GET /api/snapshot?streams=public", "GET /api/snapshot?where=", "GET /api/snapshot?vhost=%2F", "GET /api/snapshot?since=yesterday", "GET /api/snapshot?key=%zz",
		"GET /api/export?format=csv", "GET /api/export?where=1&where=0", "GET /api/snapshot?after=1", "GET /api/status?full=true", "GET /api/lists/%2F?vhost=other", "GET /metrics?total=true", "GET /metrics?totals=maybe",
		"GET /healthz?verbose", "GET /readyz?exclude=disk", `POST /api/definitions?dryrun=true {"vhosts":[{"name":"new"}]}`,
	} {
		s.expect(request, "400 ")
	}
	s.expect("GET /api/vhosts/new", "404 ")
}

func TestAnExportCanGoByArrival(t *testing.T) {
	s := serveReadings(t)
	for query, want := range map[string]int{"since=2001-01-01": 2, "until=2001-01-01": 0, "since=2999-01-01": 0} {
		got, _ := s.call("GET /api/export?stream=public&arrival=true&" + query)
		if !strings.HasPrefix(got, "200 ") || strings.Count(got, `"offset"`) != want {
			t.Errorf("%s gave %q, want %d entries", query, got, want)
		}
	}
}
