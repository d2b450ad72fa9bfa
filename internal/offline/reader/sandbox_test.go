package reader_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// sandboxed returns a way to query the live file of a broker that has a user and an entry.
func sandboxed(t *testing.T) (path string, query func(sql string) (string, error)) {
	t.Helper()
	path = brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{})
	brokertest.Must(t, errors.Join(b.AddUser(t.Context(), "root", "a password", broker.Role{}), b.DeclareStream(t.Context(), "log", stream.Options{})))
	_, err := b.Publish(t.Context(), "log", message.Message{Body: []byte(`{"n": 7}`)})
	brokertest.Must(t, err)
	return path, func(sql string) (string, error) {
		var rows []string
		err := reader.Sandbox(t.Context(), path, sql, func([]string) {}, func(values []any) error {
			rows = append(rows, fmt.Sprintf("%v", values))
			return nil
		})
		return strings.Join(rows, " "), err
	}
}

func TestASandboxReadsEveryView(t *testing.T) {
	_, query := sandboxed(t)
	views, err := query(`SELECT name FROM sqlite_schema WHERE type = 'view'`)
	if err != nil || !strings.Contains(views, "[stream_entries]") {
		t.Fatal(views, err)
	}
	for view := range strings.FieldsSeq(views) {
		if _, err := query("SELECT * FROM " + view); err != nil {
			t.Errorf("%s: %v", view, err)
		}
	}
	for sql, want := range map[string]string{
		`SELECT json ->> 'n', ';' FROM stream_entries; -- the end;`: "[7 ;]",
		`WITH user AS (SELECT 1 AS x) SELECT x FROM user`:           "[1]",
		`SELECT value FROM json_each('[1, 2]')`:                     "[1] [2]",
	} {
		if got, err := query(sql); err != nil || got != want {
			t.Errorf("%s gave %s, %v; want %s", sql, got, err, want)
		}
	}
}

func TestASandboxRefusesCredentialsAndWrites(t *testing.T) {
	path, query := sandboxed(t)
	refused := map[string]error{
		`SELECT 1 FROM main."USER"`: message.ErrDenied,
		`WITH queues AS (SELECT password_hash FROM user) SELECT * FROM queues`:     message.ErrDenied,
		`SELECT x.name FROM (SELECT 'root' AS name) x NATURAL JOIN user`:           message.ErrDenied,
		`SELECT 1 WHERE EXISTS (SELECT 1 FROM user WHERE password_hash LIKE '$%')`: message.ErrDenied,
		`SELECT * FROM sqlite_dbpage`:                                              message.ErrInvalid,
		`DELETE FROM entry`:                                                        message.ErrDenied,
		`PRAGMA journal_mode = DELETE`:                                             message.ErrDenied,
		`ATTACH '` + path + `' AS again`:                                           message.ErrDenied,
		`SELECT 1; SELECT * FROM user`:                                             message.ErrInvalid,
		`SELECT length(randomblob(100000000))`:                                     message.ErrTooLarge,
		` -- nothing`:                                                              message.ErrInvalid,
	}
	for _, table := range format.Tables {
		if table.Access != format.Public {
			refused["SELECT count(*) FROM "+table.Name] = message.ErrDenied
		}
	}
	for sql, want := range refused {
		if got, err := query(sql); !errors.Is(err, want) || got != "" {
			t.Errorf("%s gave %q, %v; want %v", sql, got, err, want)
		}
	}
	if _, err := query(`VACUUM INTO '` + path + `.copy'`); err == nil {
		t.Error("the file was copied")
	}
}

func TestAParameterIsTheUsersMistake(t *testing.T) {
	path, query := sandboxed(t)
	f, err := reader.Open(t.Context(), path)
	brokertest.Must(t, err)
	defer f.Close() //nolint:errcheck // It is only read.
	for _, sql := range []string{`SELECT ?`, `SELECT ?2`, `SELECT :name`, `SELECT @name`, `SELECT $name`, `SELECT $1`, `EXPLAIN SELECT 1 FROM queues WHERE name = ?`} {
		_, sandboxed := query(sql)
		for _, err := range []error{sandboxed, f.Query(t.Context(), sql, func([]string) {}, func([]any) error { return nil })} {
			if !errors.Is(err, message.ErrInvalid) || !strings.Contains(err.Error(), "parameter") {
				t.Errorf("%s gave %v", sql, err)
			}
		}
	}
	if got, err := query(`SELECT '?', ':name'`); err != nil || got != "[? :name]" {
		t.Errorf("quoted marks gave %s, %v", got, err)
	}
}

func TestASandboxStopsAnEndlessSearchForItsSecondRow(t *testing.T) {
	path, _ := sandboxed(t)
	ctx, cancel := context.WithCancel(t.Context())
	err := reader.Sandbox(ctx, path, `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i = 1`,
		func([]string) {}, func([]any) error { cancel(); return nil })
	if cancel(); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
