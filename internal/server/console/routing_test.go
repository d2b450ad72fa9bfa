package console_test

import "testing"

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
