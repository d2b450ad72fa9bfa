package console_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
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

func TestAQueueFromItsFirstMessageToItsDeletion(t *testing.T) {
	_, p := newConsole(t)
	ready := func() string { return p.broker(`return (await c.call("show-queue", { name: "jobs" })).ready`) }
	p.click("New queue")
	p.fill("name", "jobs")
	p.fill("message-ttl", "soon\r")
	p.sees(`"soon" is not a duration`)
	p.fill("message-ttl", "1h\r")
	p.sees("ttl 1h", "No message is ready")

	p.click("Publish")
	p.fill("body", `{"id":12345678901234567890,"tags":[],"id":"a\"}"}`)
	p.fill("headers", "tenant=a=b")
	p.click("Publish")
	p.clickOn(`!document.querySelector("dialog") && document.querySelector(".row")`)
	p.sees("{\n  \"id\": 12345678901234567890,\n  \"tags\": [],\n  \"id\": \"a\\\"}\"\n}", "a=b")

	p.broker(`await c.publish("jobs", Uint8Array.of(0xff, 0, 0x41)); for (let i = 3; i <= 30; i++) await c.publish("jobs", "job " + i)`)
	p.click("Refresh")
	p.clickOn(`document.querySelectorAll(".row")[1]`)
	p.sees("000000  ff 00 41", "job 25")
	p.click("Next")
	p.lists(".row .place", "26", "27", "28", "29", "30")
	p.equal(ready(), "30")

	p.click("Purge")
	p.sees("30 messages just now")
	p.do(chromedp.KeyEvent(kb.Enter)) // the focus is on Cancel
	p.losesSightOf("cannot be undone")
	p.equal(ready(), "30")
	p.click("Purge")
	p.click("Purge")
	p.sees("Dropped 30 messages")
	p.equal(ready(), "0")

	p.click("Delete")
	p.click("Delete")
	p.sees("No queues")
	p.visit("/queues/jobs")
	p.sees("There is no queue named “jobs”")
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

func TestDeadLettersAndDelayedMessages(t *testing.T) {
	_, p := newConsole(t)
	p.broker(`await c.queue("dead"); await c.queue("jobs", { "dead-letter-key": "dead" });
		await c.publish("jobs", "poison"); await c.publish("jobs", "tomorrow", { delay: "1d" });
		for await (const m of await c.consume("jobs", { count: 1 })) await m.reject()`)
	p.visit("/queues/dead")
	p.sees("poison")
	p.click("Redrive")
	p.click("Redrive")
	p.sees("Sent back 1 message.", "No message is ready")
	p.visit("/queues/jobs")
	p.sees("poison")
	p.click("Delayed")
	p.sees("tomorrow")
	p.clickOn(`document.querySelector(".row")`)
	p.click("Drop")
	p.click("Drop it")
	p.sees("No message is waiting")
}

func TestTenThousandQueuesAreSearchedSortedAndPaged(t *testing.T) {
	_, p := newConsole(t)
	p.broker(`const queues = Array.from({ length: 10000 }, (_, i) => ({ vhost: "/", name: "q" + String(i).padStart(4, "0"), durable: true }));
		await c.call("import-definitions", { body: { queues } }); await c.publish("q7777", "x")`)
	p.click("Queues")
	p.sees("1–50 of 10,000")
	p.click("Next")
	p.sees("51–100 of 10,000", "q0050")
	p.click("Ready")
	p.lists("tbody tr:first-child a", "q7777")
	p.do(chromedp.KeyEvent("/"))
	p.eval(`document.activeElement.select()`) // chromedp types the slash although the page has taken the key
	p.do(chromedp.KeyEvent("Q99"))
	p.sees("1–50 of 100")
	p.do(chromedp.KeyEvent("98")) // the box has kept the focus
	p.lists("tbody a", "q9998")
	p.do(chromedp.KeyEvent("x"))
	p.sees("No queues match “Q9998x”")
}

func TestAStreamByOffsetTimeAndSpan(t *testing.T) {
	s, p := newConsole(t)
	p.broker(`await c.stream("log", { "max-age": "7d" }); await Promise.all(Array.from({ length: 60 }, (_, i) => c.publish("log", "early " + i)))`)
	time.Sleep(200 * time.Millisecond) // for the timeline to have a gap
	later := time.Now().UTC().Format("2006-01-02 15:04:05.000")
	p.broker(`await Promise.all([c.publish("log", "late 0"), c.publish("log", "late 1")]); await c.call("offset", { name: "log", consumer: "archive", from: 20 })`)
	p.visit("/streams/log")
	p.sees("Offsets 37–61")
	p.click("Earlier")
	p.sees("Offsets 12–36")
	p.fill("from", "3\r")
	p.sees("Offsets 3–27")
	p.fill("from", later+"\r")
	p.lists(".row .preview", "late 0", "late 1")
	p.fill("from", "whenever\r")
	p.sees(`"whenever"`)

	bars := `document.querySelector(".bars")`
	x0, y := p.place(bars, 0.001)
	x1, _ := p.place(bars, 0.999)
	p.do(chromedp.DragAndDropXY(x0, y, x1, y))
	p.sees("62 entries in the span", "early 0")
	p.do(chromedp.KeyEvent(kb.End))
	p.until(`[...document.querySelectorAll(".row .preview")].at(-1)?.textContent === "late 1" && !document.body.innerText.includes("early")`)
	p.do(chromedp.KeyEvent(kb.Home))
	p.sees("early 0")
	p.losesSightOf("late 0")
	p.click("Zoom in")
	p.click("Show all")
	p.sees("Offsets 37–61")

	p.click("Live tail")
	p.sees("Following")
	p.broker(`await c.publish("log", "just now")`)
	p.lists("li:first-child .preview", "just now")

	client := s.redis(t)
	brokertest.Must(t, client.XGroupCreate(t.Context(), "log", "team", "0").Err())
	brokertest.Must(t, client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "team", Consumer: "w1", Streams: []string{"log", ">"}, Count: 2}).Err())
	p.click("Consumers")
	p.sees("archive\t20\t43", "\t1\t2\t61", "No consumer is connected") // the tail has stopped
	p.clickOn(`document.querySelector("td button.link")`)
	p.sees("Pending in team", "w1")
	p.click("Segments")
	p.sees("its newest entry is 7d old", "0–62\t63")
	p.click("Purge")
	p.click("Purge")
	p.sees("Dropped 63 entries")
	p.click("Entries")
	p.sees("The stream is empty", "No entries yet")
}

func TestTheRoutingPictureHighlightsAKeysRoute(t *testing.T) {
	_, p := newConsole(t)
	p.broker(`for (const q of ["eu", "us", "mail", "lost"]) await c.queue(q);
		await c.exchange("rest", { type: "fanout" }); await c.exchange("orders", { type: "topic", alternate: "rest" }); await c.exchange("notify", { type: "fanout" });
		await c.bind("orders", "eu", { key: "eu.*" }); await c.bind("orders", "notify", { key: "*.paid", "to-exchange": true });
		await c.bind("notify", "mail"); await c.bind("notify", "orders", { "to-exchange": true }); await c.bind("rest", "lost")`)
	p.visit("/routing?exchange=orders")
	p.fill("key", "eu.paid")
	p.sees("It would reach eu, mail.", "shown above")
	p.until(`[...document.querySelectorAll("a.node.on .name")].map((e) => e.textContent).sort().join() === "eu,mail"`)
	p.fill("key", "us.placed")
	p.lists("a.node.on .name", "lost")
	p.clickOn(`document.querySelector("[aria-label='Bind orders']")`)
	p.fill("destination", "us")
	p.fill("key", "us.*\r")
	p.lists("a.node.on .name", "us")
	p.clickOn(`document.querySelector("[aria-label='Remove the binding to us']")`)
	p.click("Remove")
	p.lists("a.node.on .name", "lost")
	p.equal(p.broker(`return (await c.call("status")).ready`), "0")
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
