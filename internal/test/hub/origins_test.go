package hub

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/web"
)

// linked is the broker's side of a device that has opened a link.
type linked struct {
	*core.OriginLink
	session *core.Session
	ended   error
}

func (*linked) Closing(*store.Tx) bool           { return false }
func (l *linked) Ended(_ *store.Tx, cause error) { l.ended = cause }

// link opens a link of the device gw-1.
func (h *hub) link(target string, route bool) *linked {
	h.Helper()
	l := &linked{}
	h.onLoop(func(tx *store.Tx) (err error) {
		if l.session, err = core.Of(h.Broker).Connect(tx, core.Peer{Local: true}, l); err == nil {
			l.OriginLink, err = l.session.OpenOriginLink(tx, target, route, "gw-1")
		}
		return err
	})
	return l
}

func (h *hub) send(l *linked, p core.Put, key string) {
	h.Helper()
	h.onLoop(func(tx *store.Tx) error {
		_, err := l.session.Publish(tx, core.Publication{Message: &message.Message{Key: key}, Put: &p})
		return err
	})
}

func (h *hub) unlink(l *linked) {
	h.onLoop(func(tx *store.Tx) error {
		l.Close(tx, io.EOF)
		l.Close(tx, nil)
		return nil
	})
}

func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestADeviceIsConnectedWhileAnyOfItsLinksIsOpen(t *testing.T) {
	inBubble(t, func(h *hub) {
		old := h.link("temps", false)
		h.expectOrigins("temps", "gw-1 connected offset=- lag=- gaps=0")
		old.SetLag(90)
		h.send(old, core.Put{Name: "temps", Origin: &store.Origin{Name: "gw-1", Stream: "s@e", Offset: 4}}, "t")
		h.send(old, core.Put{Name: "temps", Origin: &store.Origin{Name: "relayed", Stream: "r@e"}}, "t")
		wait(time.Second)
		renewed := h.link("temps", false)
		renewed.SetLag(7)
		h.unlink(old)
		h.expectOrigins("temps", "gw-1 connected offset=4 lag=7 gaps=1; relayed never offset=0 lag=- gaps=0")
		h.local.expect("DELETE-ORIGIN temps gw-1", "ERR conflict")

		wait(time.Second)
		renewed.Heard()
		heard := time.Now()
		wait(time.Minute)
		h.unlink(renewed)
		h = h.restarted()
		h.expectOrigins("temps", "gw-1 gone offset=4 lag=7 gaps=1; relayed never offset=0 lag=- gaps=0")
		h.expectRows(h.path, `SELECT origin, connected, last_heard_ms, last_offset, lag, gaps, missing FROM stream_origins`,
			fmt.Sprintf("gw-1 0 %d 4 7 1 4; relayed 0 <nil> 0 <nil> 0 0", heard.UnixMilli()))

		h.local.expect("DELETE-ORIGIN temps gw-1\n"+put("gw-1", "s@e", 4, 0, "x"), "OK", "duplicate")
		h.expectOrigins("temps", "relayed never offset=0 lag=- gaps=0")
		h.link("temps", false)
		h.expectOrigins("temps", "gw-1 connected offset=4 lag=- gaps=1; relayed never offset=0 lag=- gaps=0")
	})
}

func TestACrashOrASnapshotEndsEveryConnectionAndKeepsTheLastOffset(t *testing.T) {
	inBubble(t, func(h *hub) {
		wait(time.Until(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))) // the view compares the lease with the real clock
		h.connect().expect(puts("gw-1", "s@e", 0, 9), "OK")
		wait(time.Second)
		const query = `SELECT connected, last_heard NOT NULL, last_offset FROM stream_origins`
		h.expectRows(h.path, query, "1 1 9")
		h.expectRows(h.snapshot(), query, "0 1 9")
		after := open(h.TB, h.crashed(), broker.Options{})
		after.expectOrigins("temps", "gw-1 gone offset=9 lag=- gaps=0")
		after.expectRows(after.path, query, "0 1 9")
	})
}

func TestTheLeaseOfACrashedHubRunsOut(t *testing.T) {
	inBubble(t, func(h *hub) { // the bubble's clock is decades behind the view's
		h.link("temps", false)
		wait(time.Second)
		h.expectRows(h.crashed(), `SELECT connected, last_heard NOT NULL FROM stream_origins`, "0 1")
	})
}

func TestHeartbeatsAreWrittenOnlyNowAndThen(t *testing.T) {
	inBubble(t, func(h *hub) {
		l := h.link("temps", false)
		wait(time.Second)
		heard := time.Now().Add(-time.Second)
		for beat := 1; beat <= 30; beat++ {
			wait(10*time.Second - time.Millisecond)
			if beat == 29 {
				h.expectRows(h.path, `SELECT last_heard_ms FROM stream_origins`, fmt.Sprint(heard.UnixMilli()))
				heard = time.Now()
			}
			l.Heard()
		}
		h.expectRows(h.path, `SELECT last_heard_ms FROM stream_origins`, fmt.Sprint(heard.UnixMilli()))
		h.unlink(l)
		wait(time.Second)
		h.expectRows(h.path, `SELECT count(*) FROM origin_lease`, "0")
	})
}

func TestADeviceThatOnlyPutsAndPingsIsConnectedUntilItIsSilent(t *testing.T) {
	inBubble(t, func(h *hub) {
		device := h.connect()
		device.expect(puts("old", "s@e", 0, 2), "OK")
		for range 4 {
			wait(30 * time.Second)
			device.expect("PING", "OK")
		}
		h.expectOrigins("temps", "old connected offset=2 lag=- gaps=0")
		wait(time.Minute)
		h.expectOrigins("temps", "old gone offset=2 lag=- gaps=0")
		for range 2 { // it turns out to ping less often
			device.expect("PING", "OK")
			wait(time.Minute)
			h.expectOrigins("temps", "old connected offset=2 lag=- gaps=0")
		}
		h.must(device.Close())
		synctest.Wait()
		h.expectOrigins("temps", "old gone offset=2 lag=- gaps=0")
	})
}

func TestMergedAndImportedOriginsNeverConnect(t *testing.T) {
	h := newHub(t)
	h.local.expect(puts("a", "a@e2", 5, 6), "OK")
	h.connect().expect("CREATE-VHOST /\n"+puts("b", "b@e", 0, 1), "OK")
	h.connect().expect("BEGIN\n"+puts("c", "~c", 1, 2)+"\nCOMMIT", "OK")
	h.local.expect(puts("a", "a@e1", 0, 1), "OK") // an older snapshot
	h.expectOrigins("temps", "a never offset=6 lag=- gaps=1; b never offset=1 lag=- gaps=0; c never offset=2 lag=- gaps=0")
}

func TestADeviceShowsOnTheStreamsThatItsExchangeReaches(t *testing.T) {
	inBubble(t, func(h *hub) {
		h.local.expect("STREAM other\nBIND amq.topic temps key=t\nBIND amq.topic other key=o", "OK")
		l := h.link("amq.topic", true)
		l.SetLag(3)
		for offset, key := range []string{"t", "nowhere", "t"} {
			h.send(l, core.Put{Name: "amq.topic", Route: true, Origin: &store.Origin{Name: "gw-1", Stream: "s@e", Offset: int64(offset)}}, key)
		}
		h.expectOrigins("temps", "gw-1 connected offset=2 lag=3 gaps=0")
		h.expectOrigins("other", "")
		h = h.restarted()
		h.expectRows(h.path, `SELECT stream, origin, connected, last_offset, lag, gaps FROM stream_origins`, "temps gw-1 0 2 3 0")
		h.link("amq.topic", true)
		h.expectOrigins("temps", "gw-1 connected offset=2 lag=- gaps=0")
	})
}

func TestALinkOutlivesItsStreamAndEndsWithADroppedBatch(t *testing.T) {
	inBubble(t, func(h *hub) {
		l := h.link("temps", false)
		h.local.expect("DELETE-STREAM temps\nSTREAM temps latest=true", "OK")
		wait(10 * time.Minute)
		h.unlink(l)
		wait(time.Second)
		h.expectOrigins("temps", "")
		h.expectSound(h.path)

		l, plain := h.link("temps", false), h.connect()
		plain.expect(puts("old", "s@e", 0, 0), "OK")
		wait(time.Second)
		err := core.Of(h.Broker).Do(h.Context(), func(*store.Tx) error { panic("this drops the batch") })
		h.unlink(l)
		if err == nil || l.ended == nil {
			h.Fatalf("the batch ended with %v, and the session with %v", err, l.ended)
		}
		plain.expect(puts("old", "s@e", 1, 1), "OK")
		h.expectOrigins("temps", "gw-1 gone offset=- lag=- gaps=0; old connected offset=1 lag=- gaps=0")
	})
}

func TestALinkNeedsATargetANameAndRights(t *testing.T) {
	h := newHub(t)
	token := h.addDevice("gw-1")
	h.local.expect("STREAM closed\nGRANT gw-1 write=^(temps|missing)$", "OK")
	for _, c := range []struct {
		target, origin string
		want           error
	}{
		{"missing", "gw-1", message.ErrNotFound},
		{"closed", "gw-1", message.ErrDenied},
		{"temps", "gw-2", message.ErrDenied},
		{"temps", "", message.ErrInvalid},
		{"temps", "gw-1", nil},
	} {
		secret := core.NewSecret(token)
		err := core.Of(h.Broker).Call(t.Context(), core.Peer{}, "/", func(tx *store.Tx, s *core.Session) error {
			if err := s.Login(tx, "-", secret); err != nil {
				return err
			}
			_, err := s.OpenOriginLink(tx, c.target, false, c.origin)
			return err
		})
		if !errors.Is(err, c.want) {
			t.Errorf("a link of %q to %s gave %v, want %v", c.origin, c.target, err, c.want)
		}
	}
}

func TestManyOriginsAndGapsAreListedWhole(t *testing.T) {
	const devices, runs = 300, 1500
	h := newHub(t)
	h.local.expect(lines(devices, func(i int) string { return put(fmt.Sprint("gw-", i), fmt.Sprint("s", i, "@e"), i%2, 1, "x") }), "OK")
	h.local.expect(lines(runs, func(i int) string { return put("lossy", "é@e", 3*i, 1, "x") }), "OK")
	h.local.expect("ORIGINS temps sort=missing count=1", "origin=lossy", "gaps=1499 missing=2998", "total=301")
	h.expectRows(h.path, `SELECT count(*), sum(gaps), sum(missing) FROM stream_origins`, "301 1649 3148")

	address := brokertest.Serve(t, func(l net.Listener) error { return web.Serve(h.Broker, l, web.Options{}) })
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	h.must(err)
	response, err := http.DefaultClient.Do(request)
	h.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	h.must(err)
	for series, want := range map[string]int{
		"\nconey_origin_connected{": devices + 1, "\nconey_origin_lag{": 0, `coney_origin_gaps{origin="lossy",stream="temps",vhost="/"} 1499`: 1,
	} {
		if got := strings.Count(string(text), series); got != want {
			t.Errorf("the metrics have %q %d times, want %d", series, got, want)
		}
	}
}
