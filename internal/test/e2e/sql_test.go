package e2e

import (
	"strings"
	"testing"
)

func TestTheTextColumnIsNullForBinaryBodies(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.run("queue create q")
	const bodies = "pump FAULT\n20 °C 🌡 \ufffd\n\n\xff\xfeFAULT\nFAULT\x00\nFAULT \xc3\n\x80FAULT\nFAULT 20 \xb0C\n"
	s.feed(bodies, "publish", "s")
	s.feed(bodies, "publish", "q")
	for _, view := range []string{"stream_entries", "queue_messages"} {
		for query, want := range map[string]string{
			"SELECT group_concat(coalesce(text, 'NULL'), ';') FROM " + view: "pump FAULT;20 °C 🌡 \ufffd;;NULL;NULL;NULL;NULL;NULL",
			"SELECT text FROM " + view + " WHERE text LIKE '%fault%'":       "pump FAULT",
		} {
			if _, got, _ := strings.Cut(s.feed("", "sql", query), "\n"); got != want+"\n" {
				t.Errorf("coney sql: %s gave %q", query, got)
			}
			if got := s.sqlite("coney.db", query); got != want {
				t.Errorf("sqlite3: %s gave %q", query, got)
			}
		}
	}
}

func TestBlobsGiveEveryRowTheSameMembers(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.feed("hi\n\xff\x1b\n", "publish", "s")
	const query = "SELECT body, NULL AS body, offset AS body_2 FROM stream_entries"
	for flags, want := range map[string]string{
		"--json":                `{"body":"hi","body":null,"body_2":0} {"body_base64":"/xs=","body":null,"body_2":1}`,
		"--json --blobs text":   `{"body":"hi","body_3":null,"body_2":0} {"body":"\udcff\u001b","body_3":null,"body_2":1}`,
		"--json --blobs base64": `{"body":"aGk=","body_3":null,"body_2":0} {"body":"/xs=","body_3":null,"body_2":1}`,
		"--csv --blobs hex":     `body,body,body_2 6869,,0 ff1b,,1`,
		"--blobs text":          `body body body_2 hi 0 \xff\x1b 1`,
	} {
		got := s.feed("", append([]string{"sql", query}, strings.Fields(flags)...)...)
		if strings.Join(strings.Fields(got), " ") != want {
			t.Errorf("%s gave %q", flags, got)
		}
	}
	s.refuses("sql SELECT(1) --blobs raw", 2, "must be text, base64 or hex")
}

func TestAFruitlessSearchOfBodyPointsToText(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.run("publish s FAULT")
	for condition, isWarned := range map[string]bool{
		"body LIKE '%FAULT%'": true, "e.BODY glob 'F*'": true, "body='FAULT'": true, "'FAULT' = e.body": true, "body IN ('a', 'b')": true,
		"text LIKE '%none%'": false, "body = x'00'": false, "x'00' = body": false, "CAST(body AS TEXT) = 'none'": false,
		"text = 'body like this'": false, "0 -- body LIKE 'a'": false, "body LIKE 'a' OR 1": false,
	} {
		for _, columns := range []string{"id", "count(*)"} {
			r := s.try("", "sql", "SELECT "+columns+" FROM stream_entries e WHERE "+condition)
			if r.code != 0 || strings.Contains(r.err, "body is a blob") != isWarned {
				t.Errorf("%s where %s gave %+v", columns, condition, r)
			}
		}
	}
}
