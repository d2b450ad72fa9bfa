package viewer_test

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/viewer"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/line"
)

func contents(t *testing.T, folder string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(folder)
	all := map[string]string{}
	for _, e := range entries {
		content, failed := os.ReadFile(filepath.Join(folder, e.Name()))
		all[e.Name()], err = string(content), errors.Join(err, failed)
	}
	brokertest.Must(t, err)
	return all
}

// received returns a folder with a file from a month ago, and with its WAL if it is as a crash left it.
func received(t *testing.T, crashed bool) string {
	t.Helper()
	options := core.Config{Clock: func() time.Time { return time.Now().AddDate(0, 0, -30) }}
	path, folder := brokertest.Path(t), t.TempDir()
	b := brokertest.OpenConfig(t, path, options)
	brokertest.Must(t, b.DeclareQueue(t.Context(), "jobs", queue.Options{MessageTTL: new(time.Hour), Transient: true}))
	brokertest.Must(t, b.AddUser(t.Context(), "root", "a password", broker.Role{Admin: true}))
	brokertest.Must(t, b.DeclareStream(t.Context(), "temps", stream.Options{}))
	brokertest.PutFrom(t, b, "temps", "gw-1", 0, message.Message{Body: []byte("21.5")})
	_, err := b.Publish(t.Context(), "jobs", message.Message{Body: []byte("long expired")})
	if brokertest.Must(t, err); !crashed {
		brokertest.Must(t, b.Close())
	}
	for name, content := range contents(t, filepath.Dir(path)) {
		if name == "coney.db" || name == "coney.db-wal" {
			brokertest.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o400))
		}
	}
	return folder
}

func TestAFileIsShownAsItWasAndLeftSo(t *testing.T) {
	for _, crashed := range []bool{false, true} {
		t.Run(fmt.Sprint("crashed=", crashed), func(t *testing.T) {
			folder := received(t, crashed)
			before := contents(t, folder)
			v, err := viewer.Open(t.Context(), filepath.Join(folder, "coney.db"))
			brokertest.Must(t, err)
			conn, err := net.Dial("tcp", brokertest.Serve(t, func(l net.Listener) error { return line.Serve(v.Broker, l) }))
			brokertest.Must(t, err)
			replies := bufio.NewReader(conn)
			const refusal = "open only to be looked at"
			for _, step := range [][2]string{
				{`"purge","name":"jobs"`, refusal},
				{`"get","name":"jobs"`, refusal},
				{`"publish","name":"jobs","body":"x"`, refusal},
				{`"thaw"`, refusal},
				{`"browse","name":"jobs"`, `"body":"long expired"}],"count":1`},
				{`"plot","name":"temps","field":"$","by":"origin","origin-time":true`, `{"name":"gw-1","length":1,"points":[[1000,21.5]]}`},
				{`"status"`, `coney.db"`},
				{`"query","body":"SELECT queue FROM queue_messages"`, `"values":["jobs"]`},
				{`"query","body":"SELECT * FROM user"`, `"code":"denied"`},
			} {
				_, _ = fmt.Fprintf(conn, `{"op":%s}`+"\n", step[0]) // the read reports a failure
				if got, err := replies.ReadString('\n'); err != nil || !strings.Contains(got, step[1]) {
					t.Errorf("%s gave %.300s, %v; want %s", step[0], got, err, step[1])
				}
			}
			brokertest.Must(t, errors.Join(conn.Close(), v.Close()))
			if !maps.Equal(contents(t, folder), before) {
				t.Error("the folder has changed")
			}
		})
	}
}

func TestAFileWithAUsersTableAndIndexIsShown(t *testing.T) {
	path := filepath.Join(received(t, false), "coney.db")
	brokertest.Must(t, os.Chmod(path, 0o600))
	c, err := reader.Connect(t.Context(), store.URI(path, ""))
	brokertest.Must(t, err)
	// The viewer writes a row of frozen, for which this index would fail with an integer overflow.
	_, err = c.ExecContext(t.Context(), `CREATE TABLE notes (text); CREATE INDEX "an ""index""" ON frozen (abs(-9223372036854775807 - id))`)
	brokertest.Must(t, errors.Join(err, c.Close()))
	v, err := viewer.Open(t.Context(), path)
	brokertest.Must(t, err)
	if info, err := v.Broker.Queue(t.Context(), "jobs"); err != nil || info.Ready != 1 {
		t.Errorf("got %+v, %v", info, err)
	}
	brokertest.Must(t, v.Close())
}
