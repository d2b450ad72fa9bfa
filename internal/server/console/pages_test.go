package console_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/cli"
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
	t.Parallel()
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
	t.Parallel()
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
	t.Parallel()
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
	t.Parallel()
	s, p := newConsole(t, "WebSocket connection")
	p.broker(`await c.queue("jobs"); await c.publish("jobs", "evidence")`)
	p.do(chromedp.Navigate(s.view(t)))
	p.click("jobs")
	p.sees("coney.db is open read-only", "evidence")
	p.lists(".heading button")
}

func TestAFullFileRaisesAnAlarm(t *testing.T) {
	t.Parallel()
	b := brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxSize: 8 << 20})
	p := newTab(t, "http://"+brokertest.Serve(t, func(l net.Listener) error { return web.Serve(b, l, web.Options{}) }))
	p.sees("no alarms", "of 8.0 MiB allowed")
	p.equal(p.broker(`await c.queue("q"); let refusal;
		for (const size of [1 << 18, 1 << 14, 1 << 10]) try { for (;;) await c.publish("q", "x".repeat(size)) } catch (error) { refusal = error }
		return refusal.code`), "no-space")
	p.sees("Alarm: disk.")
}

// hiddenContent lists what a user cannot see: parts of a table or of a message's row that are hidden or lie outside the window.
const hiddenContent = `[...document.querySelectorAll("main :is(td, td button, .row .key)")].filter((e) => e.textContent && !e.closest(".result") &&
	(!e.checkVisibility() || e.getBoundingClientRect().width < 1 || e.getBoundingClientRect().right > innerWidth)).map((e) => e.textContent.slice(0, 20))`

func TestEveryPageFitsAPhoneAndASmallWindow(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	long := fmt.Sprintf("%0200d", 0)
	p.broker(fmt.Sprintf(`const n = %q; await c.queue("q" + n); await c.stream("s" + n); await c.exchange(n); await c.bind(n, "q" + n, { key: n });
		await c.publish("q" + n, n, { headers: { [n]: n } }); await c.call("put", { name: "s" + n, key: n, body: { [n]: -1e-9 },
			origin: n, "origin-stream": "a", "origin-offset": 0, "origin-time": 1 });
		await c.call("policy", { name: n, pattern: n, "max-age": "1d" }); await c.schedule(n, "@yearly", "q" + n, n); await c.call("create-vhost", { name: n })`, long))
	brokertest.Must(t, s.redis(t).RPush(t.Context(), "l"+long, long).Err())
	brokertest.Must(t, s.AddUser(t.Context(), "root", "root's", broker.Role{Admin: true}))
	p.logIn("root", "root's")
	p.asRoot(fmt.Sprintf(`const n = %q; await c.call("user", { name: n }); await c.call("grant", { user: n, configure: n, write: n, read: n });
		await c.call("topic-permission", { user: n, exchange: n, write: n, read: n })`, long))
	for _, width := range []int64{360, 1024} {
		p.do(chromedp.EmulateViewport(width, 740))
		for _, page := range []string{
			"/queues", "/queues/q" + long, "/queues/q" + long + "?tab=settings", "/streams", "/streams/s" + long, "/streams/s" + long + "?tab=segments",
			"/streams/s" + long + "?span=0..9&field=" + long, "/streams/s" + long + "?text=x" + long,
			"/lists", "/lists/l" + long, "/routing", "/policies", "/schedules", "/devices", "/forwarding", "/mqtt", "/connections", "/vhosts",
			"/users", "/users?tab=permissions", "/users?tab=topics", "/users?tab=tokens", "/sql", "/",
		} {
			p.visit(page)
			p.until(`!document.querySelector(".loading")`)
			p.eval(`document.querySelector(".row")?.click()`)
			if over := p.eval(`return document.documentElement.scrollWidth - document.documentElement.clientWidth`); over != "0" {
				t.Errorf("at %d pixels, %.20s is %s too wide", width, page, over)
			}
			if hidden := p.eval("return " + hiddenContent); hidden != "" {
				t.Errorf("at %d pixels, %.20s hides %s", width, page, hidden)
			}
		}
	}
	p.visit("/connections")
	for _, width := range []int64{360, 1900, 360} {
		p.do(chromedp.EmulateViewport(width, 740))
		p.until(fmt.Sprintf(`document.querySelector("table")?.classList.contains("stacked") === %t`, width == 360))
	}
}

func TestEverySectionLinksToAPageOfTheManual(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.click("Queues")
	p.until(`document.querySelector("a.manual").href.endsWith("/docs/queues.md")`)
	for link := range strings.SplitSeq(p.eval(`return Object.values((await import("/console/sections.js")).sections).map((s) => s.manual)`), ",") {
		page, anchor, _ := strings.Cut(link, "#")
		text, err := os.ReadFile("../../../docs/" + page)
		if err != nil || !strings.Contains(strings.ToLower(string(text)), "# "+strings.ReplaceAll(anchor, "-", " ")) {
			t.Errorf("the manual lacks %s: %v", link, err)
		}
	}
}

func TestARedactedSnapshotSaysSoAndCanBeThawed(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t, "WebSocket connection")
	p.broker(`await c.stream("log"); await c.publish("log", { pin: 1234 })`)
	brokertest.Must(t, s.Close())
	shipped := &site{path: brokertest.Path(t), url: "http://127.0.0.1:0"}
	if code := cli.Run(t.Context(), []string{"snapshot", shipped.path, "--redact", "$.pin", "--db", s.path}, nil, io.Discard, t.Output()); code != 0 {
		t.Fatal("no snapshot was made")
	}
	shipped.start(t)
	brokertest.Must(t, shipped.AddUser(t.Context(), "root", "root's", broker.Role{Admin: true}))
	p.do(chromedp.Navigate(shipped.url))
	p.logIn("root", "root's")
	p.sees("This file is not complete. The field $.pin is redacted in 1 message.")
	p.click("Thaw")
	p.click("Thaw")
	p.sees("Thawed the file.")
	p.losesSightOf("frozen")
}
