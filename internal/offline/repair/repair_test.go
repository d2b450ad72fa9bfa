package repair_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/stream"
)

var must = brokertest.Must

// damaged returns a file whose newest id is that of a forwarding rule, after a script has changed the file.
func damaged(t *testing.T, script string) string {
	t.Helper()
	path := brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{})
	must(t, b.DeclareStream(t.Context(), "log", stream.Options{}))
	must(t, b.DeclareForward(t.Context(), "log", "coney://pump:hush@127.0.0.1:1", broker.ForwardOptions{}))
	must(t, b.Close())
	c, err := reader.Connect(t.Context(), store.URI(path, ""))
	must(t, err)
	_, err = c.ExecContext(t.Context(), script)
	must(t, errors.Join(err, c.Close()))
	return path
}

func findings(t *testing.T, path string) string {
	t.Helper()
	report, err := repair.Check(t.Context(), path)
	must(t, err)
	return fmt.Sprint(report.Findings)
}

// recovered recovers a file, checks the copy, and returns the number that a query of the copy gives.
func recovered(t *testing.T, path, query string) (n int64) {
	t.Helper()
	copied := brokertest.Path(t)
	_, err := repair.Recover(t.Context(), path, copied)
	must(t, err)
	if found := findings(t, copied); found != "[]" {
		t.Errorf("the copy has: %s", found)
	}
	c, err := reader.Connect(t.Context(), store.URI(copied, ""))
	must(t, err)
	must(t, errors.Join(c.GetContext(t.Context(), &n, query), c.Close()))
	return n
}

func TestTheIDOfAForwardingRuleIsNotGivenOutAgain(t *testing.T) {
	// Recover skips a range of ids for the queues that it may restore, so the rule's id is put beyond that range.
	path := damaged(t, `UPDATE forward SET id = 1000000; UPDATE forward_login SET forward_id = 1000000`)
	if found := findings(t, path); !strings.Contains(found, "would give out an id again") {
		t.Errorf("check says: %s", found)
	}
	if gap := recovered(t, path, `SELECT next_id - forward.id FROM meta, forward`); gap <= 0 {
		t.Errorf("the next id is the rule's id plus %d", gap)
	}
}

func TestARowThatHasLostItsParentIsReportedAndLeftOut(t *testing.T) {
	path := damaged(t, `DELETE FROM forward`)
	if found := findings(t, path); !strings.Contains(found, "rows of table forward_login have lost their forward") {
		t.Errorf("check says: %s", found)
	}
	if left := recovered(t, path, `SELECT count(*) FROM forward_login`); left != 0 {
		t.Errorf("the copy has %d passwords of no rule", left)
	}
}

func TestLosingTopicPermissionsWidensNoRights(t *testing.T) {
	const addUser = `INSERT INTO user VALUES (0, 'device', '', '', ''); INSERT INTO permission VALUES (0, 1, '', '.*', '.*');`
	for script, want := range map[string]int64{addUser: 1, addUser + `DROP TABLE topic_permission`: 0} {
		if left := recovered(t, damaged(t, script), `SELECT count(*) FROM permission`); left != want {
			t.Errorf("after %s the copy has %d permissions, want %d", script, left, want)
		}
	}
}
