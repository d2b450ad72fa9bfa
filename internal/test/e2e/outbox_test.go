package e2e

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestTheOutboxFromAConfigFileAndTheShell(t *testing.T) {
	s := newShell(t)
	s.write("coney.toml", `outbox = "app.db"`)
	s.alter("app.db", `CREATE TABLE photos (name)`)
	server := s.start("serve --stdio --config coney.toml")
	s.send(server.in, "QUEUE jobs\nCONSUME jobs\n")
	s.expectLine(server.out, "OK")
	s.expectLine(server.out, "OK c1")
	if warning := s.readLine(server.log); !strings.Contains(warning, "journal mode to WAL") {
		t.Errorf("the log begins with %q", warning)
	}
	s.expectProgram("", "sqlite3", "app.db", `INSERT INTO coney_outbox (name, body) VALUES ('typo', 'held'), ('jobs', 'hi')`)
	s.expectLine(server.out, "MSG c1 1 key=jobs :hi")
	if got := s.feed("", "sql", "SELECT id, reason FROM outbox_failures"); !strings.Contains(got, `1   no queue or stream named "typo"`) {
		t.Errorf("the failures are\n%s", got)
	}
	s.send(server.in, "ACK 1\n")
	brokertest.Must(t, server.in.Close())
	s.wait(server)
	if left := s.column("app.db", `SELECT body FROM coney_outbox`); len(left) != 1 || left[0] != "held" {
		t.Errorf("the outbox still has %q", left)
	}
	s.run("check")
}

func TestTheOutboxIsRefusedWhereItCouldNotWork(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("snapshot frozen.db")
	s.refuses("serve --stdio --outbox coney.db", 1, "the broker's own file")
	s.refuses("serve --stdio --outbox app.db --db frozen.db", 1, "coney thaw")
	s.refuses("serve --stdio --outbox app.db --fork", 2, "--fork")
	s.refuses("serve --stdio --outbox app.db --idle-exit 1m", 2, "--idle-exit")
	s.refuses("serve --stdio --outbox-prune 1m", 2, "needs --outbox")
	s.refuses("serve --stdio --outbox app.db --outbox-prune soon", 2, "--outbox-prune")
	s.with("CONEY_CLUSTER_SECRET="+strings.Repeat("s", 16)).refuses("serve --check --outbox app.db --node a --cluster 127.0.0.1:0", 2, "--outbox cannot be used in a cluster")
	if files := s.files(); strings.Contains(files, "app.db") {
		t.Errorf("the refusals left %s", files)
	}
}

// The app writes all the time, and rolls back every third transaction. The server prunes as often as it can.
func TestTheOutboxMovesEachRowOnceThroughKills(t *testing.T) {
	s := newShell(t)
	s.run("stream create jobs")
	const flags = "--outbox app.db --outbox-prune 1ms --sync 1s"
	server := s.serve(flags)
	db := s.database("app.db?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=synchronous(OFF)")
	var committed int
	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; !stop.Load(); n++ {
			tx, err := db.Begin()
			if err == nil {
				_, err = tx.Exec(`INSERT INTO coney_outbox (name, body) VALUES ('jobs', ?)`, fmt.Sprint(committed))
			}
			end := (*sql.Tx).Rollback
			if n%3 > 0 {
				end, committed = (*sql.Tx).Commit, committed+1
			}
			if err != nil || end(tx) != nil {
				t.Errorf("a write of the app failed: %v", err)
				return
			}
			time.Sleep(200 * time.Microsecond)
		}
	})
	random := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		time.Sleep(time.Duration(random.Int64N(int64(40 * time.Millisecond))))
		s.kill(server)
		server = s.serve(flags)
	}
	stop.Store(true)
	writer.Wait()
	brokertest.Must(t, db.Close())
	s.expect(fmt.Sprint("consume jobs --from first --follow --count ", committed), numbers(0, committed))
	brokertest.Must(t, server.in.Close())
	s.wait(server)
	s.expect("consume jobs --from first", numbers(0, committed))
}
