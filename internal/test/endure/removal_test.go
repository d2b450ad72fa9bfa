package endure

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/test/brokertest"
)

func (c *client) repeat(count int, reply string, formats ...string) {
	c.t.Helper()
	for first := 0; first < count; first += 100 {
		for n := first; n < first+100; n++ {
			for _, format := range formats {
				c.send(fmt.Sprintf(format+"\r\n", n))
			}
		}
		for range 100 * len(formats) {
			c.expect(reply)
		}
	}
}

func answer(t *testing.T, path, query string) (text string) {
	t.Helper()
	f, err := reader.Open(t.Context(), path)
	must(t, err)
	must(t, errors.Join(f.Read(t.Context(), func(c *reader.Conn) error { return c.GetContext(t.Context(), &text, query) }), f.Close()))
	return text
}

// Each command deletes more rows than fit in one batch. The power fails while the rows are being deleted.
func TestALargeDeletionTakesFullEffectAtItsFirstCommit(t *testing.T) {
	t.Parallel()
	const count = 2000
	d := newDisk(nil)
	var watching atomic.Bool
	var cuts []image
	d.before = func(operation string) error {
		if isSync(operation) && watching.Load() && len(cuts) < 6 {
			cuts = append(cuts, d.cached())
		}
		return nil
	}
	s := serve(t, brokertest.Path(t), d.config(t))
	line, redis := s.dial(s.line), s.dial(s.resp)
	line.ask("STREAM declared", "OK").ask("CREATE-VHOST crowd", "OK").ask("VHOST crowd", "OK")
	line.repeat(count, "OK", "QUEUE q%d", "BIND amq.fanout q%d", "PUBLISH q%d :secret", "PUBLISH q%d delay=1h :secret")
	redis.repeat(count, ":1", "RPUSH k%d secret")

	watching.Store(true)
	redis.ask("FLUSHDB", "+OK").ask("RPUSH k1 new", ":1").ask("DBSIZE", ":2").ask("TYPE declared", "+stream")
	line.send("VHOST /\nDELETE-VHOST crowd\nCREATE-VHOST crowd\nVHOST crowd\nQUEUE q1\nPUBLISH q1 :new\n").expect("OK", "OK", "OK", "OK", "OK", "OK")
	s.hangUp()
	must(t, s.Close())

	const visible = `SELECT (SELECT count(*) FROM lists) || ' ' || (SELECT count(*) FROM queues) || ' ' || (SELECT count(*) FROM bindings)`
	for _, cut := range cuts {
		if got := answer(t, cut.save(t), visible); !regexp.MustCompile(`^(0|1|2000) ([01] 0|2000 2000)$`).MatchString(got) {
			t.Errorf("a cut left lists, queues and bindings: %s", got)
		}
	}
	path := d.cached().save(t)
	if answer(t, path, `SELECT count(*) FROM deleted_vhost`) == "0" {
		t.Fatal("nothing was left to remove")
	}
	repaired, copied := brokertest.Path(t), brokertest.Path(t)
	_, err := repair.Recover(t.Context(), path, repaired)
	must(t, err)
	source, err := reader.Open(t.Context(), path)
	must(t, err)
	_, err = snapshot.Write(t.Context(), source, snapshot.Target{Path: copied}, snapshot.Options{})
	must(t, errors.Join(err, source.Close()))
	if bytes, err := os.ReadFile(copied); err != nil || strings.Contains(string(bytes), "secret") {
		t.Errorf("the snapshot has what was deleted (%v)", err)
	}
	for _, path := range []string{path, repaired, copied} {
		if got, found := answer(t, path, visible), findings(t, path); got != "1 1 0" || found != "" {
			t.Errorf("%s has lists, queues and bindings: %s; and the damage %q", path, got, found)
		}
	}

	s = serve(t, path, core.Config{})
	s.dial(s.resp).ask("DBSIZE", ":2").ask("LINDEX k1 0", "$3").expect("new")
	s.dial(s.line).ask("VHOST crowd", "OK").ask("PUBLISH k exchange=amq.fanout :x", "routed=false").ask("GET q1", ":new").ask("GET q2", "not-found")
	const left = `SELECT (SELECT count(*) FROM deleted) + (SELECT count(*) FROM deleted_vhost) + (SELECT count(*) FROM binding) + (SELECT count(*) FROM delayed) + (SELECT count(*) FROM destination)`
	eventually(t, "the rest is removed", func() bool { return answer(t, path, left) == "3" })
	s.hangUp()
}

// Large items fill each batch, so a list that has been emptied is deleted only in a later batch.
func TestAFileOpensAtEveryCommitOfADeferredRemoval(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	var watching atomic.Bool
	var cuts []image
	d.before = func(operation string) error {
		if isSync(operation) && watching.Load() {
			cuts = append(cuts, d.cached())
		}
		return nil
	}
	s := serve(t, brokertest.Path(t), d.config(t))
	redis, large := s.dial(s.resp), strings.Repeat("x", 700_000)
	push := fmt.Sprintf("*3\r\n$5\r\nRPUSH\r\n$1\r\nl\r\n$%d\r\n%s", len(large), large)
	redis.ask(push, ":1").ask("XGROUP CREATE s g 0 MKSTREAM", "+OK")
	watching.Store(true)
	redis.ask("MULTI", "+OK")
	for _, command := range []string{"LPOP l", "DEL s", "RPUSH brief x", "LPOP brief", "XADD new 1-1 a b", "DEL new"} {
		redis.ask(command, "+QUEUED")
	}
	redis.ask("EXEC", "*6")
	s.hangUp()
	must(t, s.Close())
	deferred := false
	for _, cut := range cuts {
		path := cut.save(t)
		deferred = deferred || answer(t, path, `SELECT count(*) FROM deleted`) != "0"
		if found := findings(t, path); found != "" {
			t.Errorf("check says: %s", found)
		}
		if lists, err := open(t, path, core.Config{}).Lists(t.Context()); err != nil || len(lists) > 0 {
			t.Errorf("the file has the lists %v (%v)", lists, err)
		}
	}
	if !deferred {
		t.Error("no removal was deferred")
	}
}
