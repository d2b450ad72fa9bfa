package console_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
)

// appends publishes n entries to the stream log. body is an expression in the index i. It returns their ids.
func (p tab) appends(n int, body string) []string {
	p.Helper()
	return strings.Fields(p.broker(fmt.Sprintf(`await c.stream("log");
		return (await Promise.all(Array.from({ length: %d }, (_, i) => c.publish("log", %s)))).map((r) => r.id).join(" ")`, n, body)))
}

// walks clicks Earlier or Later until it is disabled, and returns the offsets of all the pages in order.
func (p tab) walks(direction string) string {
	p.Helper()
	return p.eval(`const direction = ` + quote(direction) + `, pages = [];
		const button = () => [...document.querySelectorAll(".pager button")].find((e) => e.textContent === direction);
		const frame = () => new Promise((done) => setTimeout(done, 5));
		for (;;) {
			do await frame(); while (!button() || document.querySelector("[aria-busy=true] .messages, .loading"));
			const offsets = [...document.querySelectorAll(".row .place")].map((e) => e.textContent).join();
			if (!document.querySelector(".pager").innerText.match(/(No|no) (earlier|later) entry/)) pages.push(offsets);
			if (button().ariaDisabled === "true") return (direction === "Earlier" ? pages.reverse() : pages).join();
			button().click();
		}`)
}

func TestPagingShowsEveryEntryOnce(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	ids := p.appends(130, `(i % 2 ? "odd" : "even") + " ".repeat(i < 80 ? 0 : i < 110 ? 100_000 : 300_000)`)
	for _, run := range [][]string{ids[:10], ids[20:55], ids[125:]} {
		brokertest.Must(t, s.redis(t).XDel(t.Context(), "log", run...).Err())
	}
	for _, text := range []string{"", "odd"} {
		var want []string
		for i := 10; i < 125; i++ {
			if (i < 20 || i >= 55) && (text == "" || i%2 == 1) {
				want = append(want, fmt.Sprint(i))
			}
		}
		p.visit("/streams/log?text=" + text)
		p.equal(p.walks("Earlier"), strings.Join(want, ","))
		p.click("Oldest")
		p.equal(p.walks("Later"), strings.Join(want, ","))
	}
}

func TestAStepThatFindsNothingKeepsThePage(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.appends(40, `i < 15 ? "hay" : "needle"`)
	p.visit("/streams/log?text=needle")
	p.sees("Offsets 15–39")
	p.click("Earlier")
	p.sees("Offsets 15–39. No earlier entry matches the filter.")
	p.lists(".pager [aria-disabled=true]", "Earlier", "Later")
	p.fill("from", "whenever\r")
	p.sees(`"whenever"`, "Offsets 15–39")
	p.lists(".pager [aria-disabled=true]", "Earlier", "Later")
}

func TestTheListAgreesWithTheCounters(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	p.appends(0, `i`)
	p.visit("/streams/log")
	p.sees("The stream is empty", "No entries yet")
	ids := p.appends(4, `i`)
	p.lists(".row .place", "0", "1", "2", "3")
	p.sees("4 entries.")
	p.clickOn(`document.querySelectorAll(".row")[3]`)
	brokertest.Must(t, s.redis(t).XDel(t.Context(), "log", ids[2]).Err())
	p.broker(`await c.call("trim", { name: "log", before: 1 })`)
	p.lists(".row .place", "1", "3")
	p.lists("[aria-expanded=true] .place", "3")
	p.sees("2 entries.")
	p.appends(40, `i`)
	p.sees("Offsets 1–26. Newer entries have arrived.")
	p.broker(`await c.call("trim", { name: "log", before: 40 })`)
	p.lists(".row .place", "40", "41", "42", "43")

	p.fill("text", "3\r")
	p.sees("4 matches.")
	p.broker(`await c.call("purge-stream", { name: "log" })`)
	p.sees("The stream is empty", "No entries are left")
	p.appends(4, `i`)
	p.lists(".row .place", "47")
	p.sees("1 match.")
}

func TestASecondJumpToAnAgeCountsFromNow(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.appends(1, `"old"`)
	p.visit("/streams/log")
	p.fill("from", "1500ms\r")
	p.until(`location.hash.endsWith("from=1500ms")`)
	p.until(`(document.querySelector("[name=from]").form.requestSubmit(), document.body.innerText.includes("No entry is here or later"))`)
}

func TestAClickInABurstyTailOpensTheEntryUnderThePointer(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.appends(5, `"calm " + i`)
	p.visit("/streams/log")
	p.click("Live tail")
	p.sees("Following", "calm 4")
	x, y := p.place(`document.querySelector(".row .preview")`, 0.1)
	p.do(chromedp.MouseEvent(chromedp.MousePressed, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	p.appends(200, `"burst " + i`)
	p.startsWith(".stats .value", "205")
	p.do(chromedp.MouseEvent(chromedp.MouseReleased, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	p.lists("[aria-expanded=true] .preview", "calm 4")
	p.sees("Paused")
}

func TestTheTailSaysWhenItHasEnded(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.appends(1, `"first"`)
	p.visit("/streams/log")
	p.click("Live tail")
	p.sees("Following", "first")
	p.broker(`await c.call("close-consumer", { id: (await c.call("consumers")).items[0].id })`)
	p.sees("Stopped, newest first")
	p.lists(".toggle[aria-pressed=false]", "Live tail")

	for _, address := range []string{"/streams/log?tab=entries", "/streams/log?text=again"} {
		p.visit(address)
		p.click("Live tail")
		p.sees("Following")
		p.broker(`await c.call("delete-stream", { name: "log" })`)
		p.sees("There is no stream named “log”")
		p.appends(1, `"again"`)
		p.sees("Offsets 0–0")
		p.losesSightOf("Following")
	}
}

func TestTheTailEndsWithTheRightToRead(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	p.appends(1, `"first"`)
	brokertest.Must(t, s.AddUser(t.Context(), "ann", "a long password", broker.Role{}))
	brokertest.Must(t, s.Grant(t.Context(), "ann", broker.Rights{Read: ".*"}))
	p.do(chromedp.Reload())
	p.logIn("ann", "a long password")
	for _, address := range []string{"/streams/log", "/streams/log?text=first"} {
		brokertest.Must(t, s.Grant(t.Context(), "ann", broker.Rights{Read: ".*"}))
		p.visit(address)
		p.click("Live tail")
		p.sees("Following", "first")
		brokertest.Must(t, s.Grant(t.Context(), "ann", broker.Rights{Write: ".*"}))
		p.sees("Stopped, newest first")
	}
}
