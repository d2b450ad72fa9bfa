package console_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// submits clicks a dialog's last button, and waits for the dialog to close with an outcome.
func (p tab) submits(outcome string) {
	p.Helper()
	p.clickOn(`document.querySelector("dialog[open] footer button:last-child")`)
	p.until(`!document.querySelector("dialog") && document.querySelector(".toast:last-child")?.textContent.includes(` + quote(outcome) + ")")
}

// shownBy returns members of a verb's reply, with commas between them.
func (p tab) shownBy(verb, name, members string) string {
	p.Helper()
	return p.broker(`const reply = await c.call(` + quote(verb) + `, { name: ` + quote(name) + ` });
		return ` + quote(members) + `.split(" ").map((member) => reply[member]).join()`)
}

// startsWorker connects the client window.worker, which stays connected.
func (p tab) startsWorker() {
	p.Helper()
	p.eval(`window.worker = await (await import("/coney.js")).connect()`)
}

func TestAQueueFromItsFirstMessageToItsDeletion(t *testing.T) {
	t.Parallel()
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
	p.typesHeader(0, "tenant", "S", "a=b")
	p.click("Publish")
	p.clickOn(`!document.querySelector("dialog") && document.querySelector(".row")`)
	p.sees("{\n  \"id\": 12345678901234567890,\n  \"tags\": [],\n  \"id\": \"a\\\"}\"\n}", "a=b")

	p.broker(`await c.publish("jobs", Uint8Array.of(0xff, 0, 0x41)); for (let i = 3; i <= 30; i++) await c.publish("jobs", "job " + i)`)
	p.clickOn(`document.querySelectorAll(".row")[1]`)
	p.sees("000000  ff 00 41", "job 25")
	p.click("Next")
	p.lists(".row .place", "26", "27", "28", "29", "30")
	p.equal(ready(), "30")

	p.click("Purge")
	p.sees("It drops 30 messages: 30 ready.")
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

func TestDeadLettersAreExplainedLinkedAndRedriven(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("dead"); await c.exchange("dlx", { type: "fanout" }); await c.bind("dlx", "dead");
		await c.queue("jobs"); await c.call("policy", { name: "p", pattern: "^jobs$", "dead-letter-exchange": "dlx" });
		await c.queue("intake", { "dead-letter-key": "jobs", "max-length": 0 });
		await c.publish("intake", "poison"); await c.publish("jobs", "venom");
		for await (const m of await c.consume("jobs", { count: 2 })) await m.reject({ error: "no such <b>user</b>" })`)
	p.visit("/queues/jobs")
	p.sees("Gets dead letters from intake.", "Dead letters go through the exchange dlx, which leads to dead.")
	p.click("dead")
	p.sees("Gets dead letters from jobs.")
	p.lists(".row .death", "rejectedin jobs, first in intakeno such <b>user</b>", "rejectedin jobsno such <b>user</b>")

	p.click("Redrive")
	p.fill("count", "0\r")
	p.sees("must be 1 or more")
	p.equal(p.shownBy("show-queue", "dead", "ready"), "2")
	p.fill("count", "1")
	p.submits("Sent back 1 message.")
	p.click("jobs")
	p.sees("poison", "back in its queue")
	p.click("Redrive")
	p.submits("Sent back 0 messages. Some stay: 1 because they are in the queue that they died in already.")

	p.broker(`await c.call("delete-queue", { name: "jobs" })`)
	p.visit("/queues/intake")
	p.sees("Its dead letters have nowhere to go")
	p.visit("/queues/dead")
	p.click("Redrive")
	p.submits("1 because their queue no longer exists")
	p.equal(p.shownBy("show-queue", "dead", "ready"), "1")
}

func TestDeleteAndPurgeSayWhatIsLost(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.startsWorker()
	p.broker(`await c.queue("jobs", { "retry-delay": "1h" }); await c.queue("intake", { "dead-letter-key": "jobs" });
		for (const body of ["retried", "held"]) await c.publish("jobs", body);
		for (const body of ["dropped", "tomorrow"]) await c.publish("jobs", body, { delay: "1d" });
		await worker.call("nack", { tag: (await worker.call("get", { name: "jobs" })).tag }); await worker.call("get", { name: "jobs" })`)
	p.visit("/queues/jobs?tab=delayed")
	p.clickOn(`document.querySelector(".row")`)
	p.click("Drop")
	p.submits("Dropped the message.")
	p.lists(".row .preview bdi", "tomorrow", "retried")

	p.click("Purge")
	p.sees("It drops no ready messages.", "Of the 2 delayed messages, it also drops those that wait for a retry.", "It leaves the 1 unacknowledged message.")
	p.submits("Dropped 1 message.")
	p.click("Delete")
	p.sees("It holds 2 messages: 1 unacknowledged and 1 delayed or waiting for a retry.", "1 queue sends its dead letters here: “intake”.")
	p.broker(`await c.publish("jobs", "meanwhile")`)
	p.sees("It holds 3 messages: 1 ready,")
	p.submits("Deleted “jobs” with 3 messages")
	p.lists("tbody a", "intake")

	p.broker(`for (const body of ["a", "b"]) await c.call("push", { name: "l", body, create: true })`)
	p.visit("/lists/l")
	p.click("Delete")
	p.sees("It holds 2 items.")
	p.submits("Deleted “l” with 2 items.")
}

func TestAQueueIsCreatedAndChangedOnlyAsAsked(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("dead"); await c.call("policy", { name: "cap", pattern: "^jobs$", "max-length": 10, "message-ttl": "1d" })`)
	p.visit("/queues")
	p.click("New queue")
	p.fill("name", "dead \r")
	p.sees("The queue “dead” exists already.")
	p.fill("name", "jobs ")
	p.fill("dead-letter-key", "nowhere\r")
	p.sees("There is no queue or stream named “nowhere”")
	p.fill("dead-letter-key", "dead")
	p.clickOn(`document.querySelector("summary")`)
	p.fill("retry-delay", "5s")
	p.submits("Created the queue “jobs”.")
	p.equal(p.broker(`return (await c.call("queues")).items.map((q) => q.name).join()`), "dead,jobs")

	p.click("Change options")
	p.sees("The policy “cap” puts this at 1d.")
	p.fill("dead-letter-exchange", "missing\r")
	p.sees("There is no exchange named “missing”")
	p.fill("dead-letter-exchange", kb.Backspace)
	p.fill("retry-delay", kb.Backspace)
	p.fill("max-length", "50")
	p.submits("Saved, but the policy “cap” puts max-length at 10.")
	p.equal(p.shownBy("declared", "jobs", "max-length message-ttl retry-delay dead-letter-key"), "50,,,dead")
}

func TestListsOfMessagesFollowTheBrokerWithoutMovingRowsInUse(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.startsWorker()
	p.broker(`await c.queue("jobs")`)
	p.visit("/queues/jobs")
	p.sees("No message is ready")
	p.broker(`for (const body of ["one", "two", "three"]) await c.publish("jobs", body)`)
	p.lists(".row .preview", "one", "two", "three")

	p.clickOn(`document.querySelectorAll(".row")[1]`)
	p.eval(`for (const _ of [1, 2, 3]) await worker.call("get", { name: "jobs" }); await worker.publish("jobs", "four")`)
	p.lists(".row .place", "left", "left", "left", "1") // the pointer is on the list
	p.clickOn(`document.querySelector("h1")`)
	p.lists(".row .preview", "one", "two", "four")
	p.lists("pre.body", "two")
	p.click("Refresh")
	p.lists(".row .preview", "four")

	p.eval(`for (let i = 5; i <= 27; i++) await worker.publish("jobs", "job " + i);
		for (let i = 4; i <= 27; i++) await worker.call("get", { name: "jobs" })`)
	p.click("Unacknowledged")
	p.sees("fetched by 127.0.0.1:", "job 25")
	p.click("Next")
	p.lists(".row .preview", "job 26", "job 27")
	p.eval(`worker.close()`)
	p.clickOn(`document.querySelector("h1")`)
	p.sees("Nothing is on this page")
	p.click("Previous")
	p.sees("No consumer holds a message")
}

func TestAJobIsPublishedOnceFoundAndCancelled(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("jobs")`)
	p.visit("/queues/jobs?tab=job")
	for _, outcome := range []string{"Published with a delay of 1h.", "Not published: the message is a duplicate"} {
		p.click("Publish")
		p.fill("body", "remind")
		p.fill("delay", "1h")
		p.clickOn(`document.querySelector("summary")`)
		p.fill("unique", "user-7")
		p.submits(outcome)
	}
	p.clickOn(`document.querySelector("[type=search]")`)
	p.do(chromedp.KeyEvent("user-7"))
	p.sees("The job “user-7” is delayed and due in 60 min", "remind")
	p.click("Cancel the job")
	p.submits("Cancelled the job “user-7”, which was delayed.")
	p.sees("No job with the key “user-7”")
	p.equal(p.shownBy("show-queue", "jobs", "ready delayed"), "0,")
}

func TestTenThousandQueuesAreSearchedSortedAndPaged(t *testing.T) {
	t.Parallel()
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
