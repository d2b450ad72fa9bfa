package console_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/ship/viewer"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/resp"
	"github.com/coney/coney/transport/web"
)

func newConsole(t *testing.T, expectedErrors ...string) (*site, tab) {
	t.Helper()
	s := newSite(t, web.Options{})
	p := newTab(t, s.url, expectedErrors...)
	p.sees("Send a first message")
	return s, p
}

func (s *site) redis(t *testing.T) *redis.Client {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(s.Broker, l, resp.Options{}) })})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// view stops the broker, opens its file as coney open does, and returns the console's address.
func (s *site) view(t *testing.T) string {
	t.Helper()
	brokertest.Must(t, s.Close())
	return viewFile(t, s.path)
}

func viewFile(t *testing.T, path string) string {
	t.Helper()
	v, err := viewer.Open(t.Context(), path)
	brokertest.Must(t, err)
	t.Cleanup(func() { brokertest.Must(t, v.Close()) })
	return "http://" + brokertest.Serve(t, func(l net.Listener) error { return web.Serve(v.Broker, l, web.Options{}) })
}

func TestTheFirstStepsOverHTTPWork(t *testing.T) {
	sh, _ := brokertest.Program(t, "sh"), brokertest.Program(t, "curl")
	_, p := newConsole(t)
	cmd := exec.CommandContext(t.Context(), sh, "-c", p.eval(`return document.querySelectorAll("pre")[1].textContent`))
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // leaves out the proxy variables
	brokertest.Must(t, cmd.Run())
	p.losesSightOf("Send a first message")
	p.click("jobs")
	p.lists(".row .preview", "hello")
}

func TestASnapshotIsDownloadedWithTheLogin(t *testing.T) {
	s := newSite(t, web.Options{})
	brokertest.Must(t, s.AddUser(t.Context(), "root", "pässword", broker.Role{Admin: true}))
	p := newTab(t, s.url)
	p.logIn("root", "pässword")
	for range 2 { // by password, and then by token
		p.sees("Overview")
		p.eval(`HTMLAnchorElement.prototype.click = () => {}; URL.createObjectURL = (blob) => blob.slice(0, 6).text().then((text) => (window.saved = text))`)
		p.click("Download a snapshot")
		p.until(`window.saved === "SQLite"`)
		p.do(chromedp.Reload())
	}
}

func TestTheConsoleSaysWhenItIsDisconnectedAndRecovers(t *testing.T) {
	s, p := newConsole(t, "WebSocket connection")
	p.broker(`await c.call("create-vhost", { name: "a/b" }); await c.call("vhost", { name: "a/b" }); await c.stream("log"); await c.publish("log", "before")`)
	p.visit("/streams/log?vhost=a%2Fb")
	p.click("Live tail")
	p.sees("Following", "before")
	brokertest.Must(t, s.Close())
	p.sees("Disconnected from the broker", "before")
	s.start(t)
	p.broker(`await c.call("vhost", { name: "a/b" }); await c.publish("log", "after")`)
	p.lists(".row .preview", "after", "before")
	p.losesSightOf("Disconnected")
}

func TestAFileOpenedForViewingOffersNoChanges(t *testing.T) {
	s, p := newConsole(t, "WebSocket connection")
	p.broker(`await c.queue("jobs"); await c.publish("jobs", "evidence")`)
	p.do(chromedp.Navigate(s.view(t)))
	p.click("jobs")
	p.sees("coney.db is open read-only", "evidence")
	p.lists(".heading button")
}

func TestAFullFileRaisesAnAlarm(t *testing.T) {
	b := brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxSize: 8 << 20})
	p := newTab(t, "http://"+brokertest.Serve(t, func(l net.Listener) error { return web.Serve(b, l, web.Options{}) }))
	p.sees("no alarms", "of 8.0 MiB allowed")
	p.equal(p.broker(`await c.queue("q"); let refusal;
		for (const size of [1 << 18, 1 << 14, 1 << 10]) try { for (;;) await c.publish("q", "x".repeat(size)) } catch (error) { refusal = error }
		return refusal.code`), "no-space")
	p.sees("Alarm: disk.")
}

func TestEveryPageFitsAPhone(t *testing.T) {
	s, p := newConsole(t)
	long := fmt.Sprintf("%0200d", 0)
	p.broker(fmt.Sprintf(`const n = %q; await c.queue("q" + n); await c.stream("s" + n); await c.exchange(n); await c.bind(n, "q" + n, { key: n });
		await c.publish("q" + n, n, { headers: { [n]: n } }); await c.call("put", { name: "s" + n, key: n, body: { [n]: -1e-9 },
			origin: n, "origin-stream": "a", "origin-offset": 0, "origin-time": 1 })`, long))
	brokertest.Must(t, s.redis(t).RPush(t.Context(), "l"+long, long).Err())
	p.do(chromedp.EmulateViewport(360, 740))
	for _, page := range []string{
		"/queues", "/queues/q" + long, "/queues/q" + long + "?tab=settings", "/streams", "/streams/s" + long, "/streams/s" + long + "?tab=segments",
		"/streams/s" + long + "?span=0..9&field=" + long, "/streams/s" + long + "?text=x" + long,
		"/lists", "/lists/l" + long, "/routing", "/connections", "/users", "/sql", "/",
	} {
		p.visit(page)
		p.until(`!document.querySelector(".loading")`)
		p.eval(`document.querySelector(".row")?.click()`)
		if over := p.eval(`return document.documentElement.scrollWidth - 360`); over != "0" {
			t.Errorf("%.20s is %s pixels too wide", page, over)
		}
	}
}
