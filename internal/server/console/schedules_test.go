package console_test

import "testing"

func TestEditingAScheduleKeepsItsMessage(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("jobs"); await c.call("schedule", { name: "nightly", cron: "@daily", target: "jobs", body_base64: "AP8NCg==", unique: "one",
		headers: '{"n":7,"price":950e-2,"ratio":2.0,"nested":{"big":9007199254740993}}', "header-types": "bDfFl",
		"content-type": "", "app-id": " app ", "message-id": "a\nb", priority: 0, ttl: "1h", transient: true })`)
	stored := func(name string) string {
		return p.broker(`const { cron, next, last, headers, ...rest } = await c.call("show-schedule", { name: ` + quote(name) + ` }); return JSON.stringify(rest)`)
	}
	before := stored("nightly")
	p.visit("/schedules")
	p.clicksInRow("Edit nightly")
	p.savesWith("cron", "@hourly")
	p.equal(p.membersOf("schedules", "name cron"), `[{"name":"nightly","cron":"@hourly"}]`)
	p.equal(stored("nightly"), before)

	p.click("New schedule")
	p.submitsWith("name", "nightly", "cron", "@every 1s", "target", "jobs", "body", "tick", "zone", "UTC", "header-name-0", "kind", "header-text-0", "test")
	p.sees("exists already")
	p.savesWith("name", "ticker")
	p.equal(stored("nightly"), before)
	p.equal(p.broker(`for await (const m of await c.consume("jobs")) return m.body + " " + m.headers.kind`), "tick test")

	p.broker(`await c.call("delete-queue", { name: "jobs" })`)
	p.sees(`no queue or stream named "jobs"`)
	p.clicksInRow("Delete ticker")
	p.savesWith()
	p.equal(p.membersOf("schedules", "name"), `[{"name":"nightly"}]`)
}
