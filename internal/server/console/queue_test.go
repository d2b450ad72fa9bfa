package console_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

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
