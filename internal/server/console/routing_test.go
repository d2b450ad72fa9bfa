package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

// typesHeader fills in a row of the header editor.
func (p tab) typesHeader(row int, name, kind, value string) {
	p.Helper()
	p.fill(fmt.Sprint("header-name-", row), name)
	p.eval(fmt.Sprintf(`const e = %s.querySelector("[name=header-type-%d]"); e.value = %q; e.dispatchEvent(new Event("input", { bubbles: true }))`, topmost, row, kind))
	p.fill(fmt.Sprint("header-text-", row), value)
}

// everyType is the fields of a command, with a header of each AMQP type.
const everyType = `{ headers: '{"10":950e-2,"9":9007199254740993,"a":[1,{"d":-5e-3},"x"],"b":"AAE=","e":{},"f":2,"g":0.5,"n":"NaN","s":" 5","t":false,"u":7,"v":null,"w":1700000000}',
	"header-types": "DlAbFDSxFdfdStuVT" }`

func TestTheRoutingPictureHighlightsAKeysRoute(t *testing.T) {
	t.Parallel()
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

func TestHeadersOfEveryTypeSurviveTheEditorAndTheirBindingIsRemoved(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("q"); await c.call("bind", { exchange: "amq.headers", destination: "q", ...` + everyType + ` })`)
	p.equal(p.broker(`const { headersField } = await import("/console/headers.js");
		const [binding] = (await c.call("bindings", { details: true })).items;
		const again = headersField(headersField(binding).read()).read();
		return await c.call("bind", { exchange: "amq.headers", destination: "q", ...again, "if-new": true }).catch((error) => error.code)`), "conflict")
	p.visit("/routing")
	p.sees("10=9.50 (decimal) 9=9007199254740993")
	p.clickOn(`document.querySelector("[aria-label='Remove the binding to q']")`)
	p.submits("Removed the binding.")
	p.equal(p.shownBy("show-exchange", "amq.headers", "bindings"), "0")
}

func TestTracedHeadersAreTypedAndPublished(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("q")`)
	p.visit("/routing?exchange=amq.headers")
	for _, isRepeat := range []bool{false, true} {
		p.clickOn(`document.querySelector("[aria-label='Bind amq.headers']")`)
		p.fill("destination", "q")
		p.typesHeader(0, "n", "number", "5")
		p.typesHeader(1, "price", "D", "9.50")
		if isRepeat {
			p.click("Bind")
			p.sees("exists already")
			p.click("Cancel")
		} else {
			p.submits("Bound “q” to “amq.headers”.")
		}
	}
	p.typesHeader(0, "price", "D", "9.50")
	p.typesHeader(1, "n", "S", "5")
	p.sees("It would reach no queue or stream.")
	p.click("Publish it")
	p.submits("No binding matched")
	p.typesHeader(1, "n", "number", "five")
	p.sees("The header “n” is not a number.")
	p.fill("header-text-1", "5")
	p.do(chromedp.Reload())
	p.sees("It would reach q.")
	p.click("Publish it")
	p.submits("Published.")
	p.equal(p.broker(`return (await c.call("browse", { name: "q" })).items.map((m) => JSON.stringify(m.headers) + m["header-types"])`), `{"price":9.5,"n":5}Dl`)

	p.clickOn(`document.querySelector("[aria-label='Remove the binding to q']")`)
	p.broker(`await c.call("unbind", { exchange: "amq.headers", destination: "q", headers: { n: 5, price: "950e-2" }, "header-types": "lD" })`)
	p.click("Remove")
	p.sees("No such binding")
}

func TestADelayedExchangeFromItsCreationToItsDeletion(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.visit("/routing")
	p.click("New exchange")
	p.fill("name", "amq.topic\r")
	p.sees("The exchange “amq.topic” exists already.")
	p.fill("name", "later")
	p.clickOn(`document.querySelector("[name=delayed]")`)
	p.submits("Created the exchange “later”.")
	p.broker(`for (const body of ["one", "two"]) await c.publish("k", body, { exchange: "later", delay: "1h" });
		await c.queue("jobs", { "dead-letter-exchange": "later" })`)
	p.click("Delayed")
	p.clickOn(`document.querySelector(".row")`)
	p.click("Drop")
	p.submits("Dropped the message.")
	p.lists(".row .preview", "two")
	p.equal(p.shownBy("show-exchange", "later", "waiting"), "1")
	p.click("Delete")
	p.sees("It has 0 bindings and 1 delayed message.", "1 queue sends its dead letters here: “jobs”.")
	p.submits("Deleted “later” with 0 bindings and 1 delayed message.")
}

func TestTheRoutingPictureKnowsAllThatItDraws(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	key := strings.Repeat("word.", 40) + "end"
	p.broker(`await Promise.all(Array.from({ length: 1001 }, (_, i) => [c.exchange("a" + i), c.stream("a" + i)]).flat());
		await c.stream("z-log"); await c.exchange("z", { type: "topic" }); await c.bind("z", "z-log", { key: "` + key + `" });
		await c.publish("z-log", "x", { key: "` + key + `" })`)
	isWhole := func(selector string) {
		t.Helper()
		p.until(`[document.querySelector("` + selector + `")].every((e) => e.textContent.endsWith(".end") &&
			e.scrollHeight <= e.clientHeight + 1 && e.scrollWidth <= e.clientWidth + 1 && e.getBoundingClientRect().right <= innerWidth)`)
	}
	for _, width := range []int64{1024, 360} {
		p.do(chromedp.EmulateViewport(width, 800))
		p.visit("/routing")
		p.until(`document.querySelector(".forest .exchange")?.textContent.startsWith("ztopic")`)
		isWhole(".label .name")
		p.clickOn(`document.querySelector("a.node[href='#/streams/z-log']")`)
		isWhole(".row .key")
	}
	p.visit("/routing")
	p.click("New binding")
	p.fill("exchange", "amq.topic")
	p.fill("destination", "z-log")
	p.submits("Bound")
	p.equal(p.shownBy("show-exchange", "amq.topic", "bindings"), "1")
}
