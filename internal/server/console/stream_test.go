package console_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
)

func TestAStreamByOffsetTimeAndSpan(t *testing.T) {
	t.Parallel()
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
	p.sees("The stream is empty", "No entries are left")
}

func TestAGroupsPendingEntriesArePagedFilteredAndClaimed(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	ids := p.appends(70, `i`)
	p.visit("/streams/log?tab=consumers")
	for _, outcome := range []string{"Created the group “team”.", "exists already, and was not changed"} {
		p.click("New group")
		p.fill("group", "team")
		p.fill("from", "first\r")
		p.sees(outcome)
	}
	p.click("Cancel")
	client := s.redis(t)
	brokertest.Must(t, client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "team", Consumer: "ann", Streams: []string{"log", ">"}, Count: 55}).Err())
	brokertest.Must(t, client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "team", Consumer: "bob", Streams: []string{"log", ">"}, Count: 5}).Err())
	brokertest.Must(t, client.XDel(t.Context(), "log", ids[62:65]...).Err())
	p.sees("\t2\t60\t7")
	p.click("team")
	p.sees("ann\t55", "bob\t5", "1–50, oldest first")
	p.clickOn(`[...document.querySelectorAll(".pager button")].at(-1)`)
	p.sees("51–60, oldest first")
	p.click("bob")
	p.sees("Pending in team for bob", "1–5, oldest first")
	p.clickOn(`document.querySelectorAll("td.tools button")[1]`)
	p.fill("count", "20\r")
	p.sees("Gave 20 entries to “bob”.", "1–25, oldest first")
	p.equal(fmt.Sprint(client.XPending(t.Context(), "log", "team").Val().Consumers), "map[ann:35 bob:25]")

	p.click("← All groups")
	p.click("New named consumer")
	p.fill("consumer", "archive\r")
	p.sees("“archive” resumes at offset 70, with 0 entries to read.")
	p.click("Move")
	p.fill("from", "60\r")
	p.sees("archive\t60\t7")
	p.eval(`await (await (await import("/coney.js")).connect()).consume("log", { consumer: "slow", from: 59, prefetch: 1 })`)
	p.sees("\t1\t1\t1\t7") // its prefetch, unacknowledged and delivered entries, and lag
	p.equal(p.broker(`return (await c.call("offsets", { name: "log" })).items[0].offset`), "60")
}

func TestAStreamIsCreatedChangedTrimmedAndDeleted(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	for _, outcome := range []string{"Created the stream “log”.", "exists already"} {
		p.visit("/streams")
		p.click("New stream")
		p.fill("max-age", "7d")
		p.clickOn(`document.querySelector("dialog summary")`)
		p.clickOn(`document.querySelector("[name=latest]")`)
		p.fill("name", "log\r")
		p.sees(outcome)
	}
	p.broker(`for (let i = 0; i < 5; i++) await c.publish("log", i);
		await c.publish("log", "not yet", { delay: "1h" }); await c.publish("log", "nor this", { delay: "2h" });
		await c.call("group", { name: "log", group: "team" }); await c.call("offset", { name: "log", consumer: "archive" });
		await c.call("policy", { name: "cap", pattern: "log", "apply-to": "streams", "max-bytes": 1000 })`)
	p.visit("/streams/log")
	p.click("Change options")
	p.sees("The policy “cap” puts this at 1000.")
	p.fill("max-age", kb.Backspace)
	p.fill("max-bytes", "5MB\r")
	p.sees("Saved, but the policy “cap” puts max-bytes at 1000.")
	p.equal(p.broker(`const d = await c.call("declared", { name: "log" }); return [d["max-age"], d["max-bytes"], d.latest]`), ",5000000,true")

	p.click("Delayed")
	p.clickOn(`document.querySelector(".row")`)
	p.click("Drop")
	p.click("Drop it")
	p.lists(".row .preview", "nor this")
	p.click("Trim")
	p.sees("The stream has 5 entries.", "keeps 1 delayed entry, 1 group, the copies of the latest values and 1 named consumer.")
	p.fill("max-length", "2\r")
	p.sees("Dropped 3 entries.")
	p.broker(`await c.bind("amq.fanout", "log"); await c.queue("jobs", { "dead-letter-key": "log" })`)
	brokertest.Must(t, s.DeclareForward(t.Context(), "log", strings.Replace(s.url, "http", "coney", 1), broker.ForwardOptions{Name: "up", As: "copy"}))
	p.click("Delete")
	p.sees("This destroys 2 entries, 1 delayed entry, 1 group, the copies of the latest values, 2 named consumers, 1 binding and the forwarding rule “up”.",
		"dead letters here: “jobs”")
	p.click("Delete")
	p.sees("Deleted “log” with 2 entries.")
	p.equal(p.broker(`return [(await c.call("streams")).items.length, (await c.call("forwards")).items.length]`), "0,0")
}

func TestLatestValuesAreFilteredPagedAndDeleted(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.stream("fleet", { latest: true });
		for (const origin of ["north", "south"]) await Promise.all(Array.from({ length: 40 }, (_, i) => c.call("put", { name: "fleet", key: "pump." + i % 20,
			body: origin + i, origin, "origin-stream": origin, "origin-offset": i, "origin-time": i + 1 })))`)
	p.visit("/streams/fleet")
	p.until(`document.querySelector("a[href='#/devices?source=fleet']")?.textContent === "2 origins"`)
	p.click("Latest values")
	p.sees("1–25, by key")
	p.click("Next")
	p.sees("26–40, by key")
	p.fill("key", "pump.3\r")
	p.lists(".row .preview", "north23", "south23")
	p.fill("origin", "south\r")
	p.lists(".row .preview", "south23")
	p.click("Delete values")
	p.click("Delete")
	p.sees("Deleted 1 latest value.", "No latest value matches the filter")
	p.equal(p.broker(`return [(await c.call("latest", { name: "fleet" })).items.length, (await c.call("show-stream", { name: "fleet" })).length]`), "39,80")
}

func TestASuperStreamFromItsCreationToItsDeletion(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.visit("/streams")
	p.click("New super stream")
	p.fill("name", "orders\r")
	p.sees("The hash of a message's key", "orders-2")
	p.visit("/streams")
	p.click("New super stream")
	p.fill("by", "a")
	p.fill("keys", "eu\rus")
	p.fill("name", "orders\r")
	p.sees("exists already")
	p.fill("name", "sales\r")
	p.sees("must be one of the binding keys")
	p.click("Publish")
	p.fill("key", "asia\r")
	p.sees(`has no partition for key "asia"`)
	p.fill("key", "us\r")
	p.sees("Published at offset 0.")
	p.click("sales-us")
	p.sees("Offsets 0–0", "This is a partition of the super stream")
	p.click("sales")
	p.click("Delete")
	p.sees("This destroys 2 partitions with 1 entry")
	p.click("Delete")
	p.sees("Deleted “sales” with 1 entry.")
	p.click("Super streams")
	p.lists("td:first-child", "orders")
	p.equal(p.broker(`return (await c.call("streams")).items.map((s) => s.name)`), "orders-0,orders-1,orders-2")
}
