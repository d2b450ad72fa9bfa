package console_test

import "testing"

func TestADeletionNamesWhatDependsOnIt(t *testing.T) {
	t.Parallel()
	s := newSiteWithRoot(t)
	p := newTab(t, s.url)
	p.logIn("root", "root's")
	p.asRoot(`await c.queue("jobs"); await c.bind("amq.topic", "jobs", { key: "#" }); await c.schedule("nightly", "@yearly", "jobs");
		await c.call("forward", { source: "jobs", url: "coney://" + location.host, name: "upward" });
		await c.exchange("rest"); await c.exchange("orders", { alternate: "rest" }); await c.schedule("yearly", "@yearly", "k", "", { exchange: "rest" });
		await c.stream("temps"); await c.call("tie", { user: "root", origin: "gw-1" }); await c.publish("temps", "1")`)
	for page, warnings := range map[string][]string{
		"/queues/jobs":   {"This also deletes 1 binding and the forwarding rule “upward”.", "It is the target of the schedule “nightly”, which will fail."},
		"/routing/rest":  {"It is the alternate of the exchange “orders”", "the schedule “yearly”"},
		"/streams/temps": {"1 device sends here."},
	} {
		p.visit(page)
		p.click("Delete")
		p.sees(warnings...)
		p.click("Cancel")
	}
}

func TestALowerLimitSaysHowManyMessagesAreLeft(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("jobs"); await Promise.all(Array.from({ length: 320 }, () => c.publish("jobs", "x")))`)
	p.visit("/queues/jobs")
	p.click("Change options")
	p.fill("max-length", "1\r")
	p.sees("Its ready messages went from 320 to 1.")
}
