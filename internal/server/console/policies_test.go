package console_test

import "testing"

func TestAPolicyIsEditedWithoutLosingWhatItsFormCannotShow(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("jobs"); await c.queue("jobs.quorum", { type: "quorum" }); for (const body of "abcde") await c.publish("jobs", body);
		const definition = { "queue-mode": "lazy", "max-length": 9, "dead-letter-exchange": "", "dead-letter-routing-key": "dead" };
		await c.call("import-definitions", { body: JSON.stringify({ policies: [{ name: "lazy", pattern: "^jobs", definition }] }) })`)
	definition := func() string {
		return p.broker(`return Object.entries(JSON.parse((await c.call("definitions")).body).policies[0].definition).sort().join(" ")`)
	}
	p.visit("/policies")
	p.click("New policy")
	p.submitsWith("name", "lazy ", "pattern", "^x", "priority", "5", "max-age", "7d")
	p.sees("exists already")
	p.savesWith("name", "week")
	p.sees("It applies to nothing yet")
	p.lists("tbody td:first-child", "week", "lazy")

	p.clicksInRow("Edit lazy")
	p.sees("dropped or dead-lettered")
	p.savesWith("max-length", "2")
	p.sees("It applies to 1 queue.")
	p.equal(p.membersOf("queues", "ready"), `[{"ready":2},{"ready":0}]`)
	p.equal(definition(), "dead-letter-exchange, dead-letter-routing-key,dead max-length,2 queue-mode,lazy")
	p.lists("tbody tr:last-child .badge:nth-child(1)", "max-length 2")
	p.clicksInRow("Edit lazy")
	p.savesWith("dead-letter-key", "", "keep-rabbitmq-keys", "false")
	p.sees("It applies to 2 queues.")
	p.equal(definition(), "max-length,2")

	p.clicksInRow("Edit week")
	p.broker(`await c.call("delete-policy", { name: "week" })`)
	p.submitsWith()
	p.sees("has been deleted meanwhile")
	p.click("Cancel")
	p.lists("tbody td:first-child", "lazy")
	p.clicksInRow("Delete lazy")
	p.savesWith()
	p.equal(p.membersOf("policies", "name"), "[]")
}
