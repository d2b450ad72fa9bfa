package console_test

import (
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

// imports stores a sample from testdata in a new stream, with the origin gw-7 and the sample's own times.
func (p tab) imports(stream, sample string) {
	p.Helper()
	lines, err := os.ReadFile("../../../testdata/" + sample)
	brokertest.Must(p, err)
	p.puts(stream, "gw-7", quote(string(lines))+`.trim().split("\n").map((line) => JSON.parse(line))`)
}

// puts stores entries from an origin. entries is a script that gives an array of { time, key, body }.
func (p tab) puts(stream, origin, entries string) {
	p.Helper()
	p.broker(`const [name, origin] = [` + quote(stream) + `, ` + quote(origin) + `], identity = String(Math.random()).slice(2); await c.stream(name);
		await Promise.all((` + entries + `).map(({ time, key, body }, i) => c.call("put", { name, key, body: JSON.stringify(body),
			origin, "origin-stream": identity, "origin-offset": i, "origin-time": new Date(time).getTime() })))`)
}

// holds keeps the page from sending the commands for which a condition on `command` is true, until release is called.
// The later commands of the same connection wait behind them, as they would behind a slow reply.
func (p tab) holds(condition string) (release func()) {
	p.Helper()
	p.eval(`const send = WebSocket.prototype.send; window.held = [];
		WebSocket.prototype.send = function (text) {
			const command = JSON.parse(text);
			if ((` + condition + `) || held.some(([socket]) => socket === this)) held.push([this, text]); else send.call(this, text);
		};
		window.release = () => { WebSocket.prototype.send = send; for (const [socket, text] of held) if (socket.readyState === 1) socket.send(text) }`)
	return func() { p.eval(`release()`) }
}

func (p tab) startsWith(selector, text string) {
	p.Helper()
	p.until(`document.querySelector(` + quote(selector) + `)?.textContent === ` + quote(text))
}

func TestAStreamIsFilteredByKeyOriginAndText(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	for _, origin := range []string{"north", "south"} {
		p.puts("fleet", origin, `Array.from({ length: 90 }, (_, i) => ({ time: i * 1000, key: ["pump.1", "pump.2.inlet", "door"][i % 3], body: i === 40 ? "a FAULT" : "ok" }))`)
	}
	p.visit("/streams/fleet")
	p.sees("180 entries.", "Offsets 155–179")
	p.fill("key", "pump.#\r")
	p.sees("120 matches.", "Offsets 142–178")
	p.fill("origin", "north\r")
	p.sees("60 matches.", "Offsets 52–88")
	p.click("Earlier")
	p.sees("Offsets 15–51")
	p.click("Earlier")
	p.sees("Offsets 0–13")
	p.lists(".pager [aria-disabled=true]", "Earlier")
	p.click("Later")
	p.sees("Offsets 15–51")

	p.fill("text", "fault\r")
	p.lists(".row .place", "40")
	p.do(chromedp.Reload())
	p.lists(".row bdi", "north", "pump.2.inlet", `"a FAULT"`)
	p.lists(".pager [aria-disabled=true]", "Earlier", "Later")
	p.fill("from", "41\r")
	p.sees("No entry here or later matches the filter")
	p.fill("key", "pump.*\r")
	p.sees("No entry has a key that matches “pump.*”, the origin “north” and “fault” in its body.")
	p.click("Clear")
	p.sees("180 entries.", "Offsets 155–179")
	p.equal(p.eval(`return location.hash`), "#/streams/fleet")
}

func TestALongSearchSaysHowFarItIsAndCanBeStopped(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	// One reply examines 64 MiB, so this search takes three.
	p.broker(`await c.stream("log"); await c.publish("log", "needle")`)
	large := message.Message{Body: []byte(strings.Repeat("x", 1<<20))}
	for range 140 {
		_, err := s.Publish(t.Context(), "log", large)
		brokertest.Must(t, err)
	}
	p.broker(`for (let i = 0; i < 25; i++) await c.publish("log", "hay")`)
	p.visit("/streams/log")
	p.sees("Offsets 141–165")
	release := p.holds(`command.op === "browse" && command.until`)
	p.fill("text", "needle\r")
	p.sees("Searching, back to offset")
	p.click("Stop")
	release()
	p.sees("Searched only back to offset", "Nothing found so far")
	p.click("Go on")
	p.lists(".row .preview", "needle")
	p.losesSightOf("Searched only")
}

func TestTheLiveTailHonoursTheFilter(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.stream("log"); await c.publish("log", "fault 1"); await c.publish("log", "fine 1")`)
	p.visit("/streams/log?text=fault")
	p.click("Live tail")
	p.sees("Following, newest first, with the filter")
	p.broker(`await c.publish("log", "fine 2"); await c.publish("log", "fault 2")`)
	p.lists(".row .preview", "fault 2", "fault 1")
	p.fill("text", "fine\r")
	p.lists(".row .preview", "fine 2", "fine 1")
	p.click("Clear")
	p.lists(".row .preview", "fault 2", "fine 2", "fine 1", "fault 1")
}

func TestImportedEntriesGoByOriginalTime(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.imports("blackbox", "sensors.jsonl")
	p.visit("/streams/blackbox")
	p.startsWith(".timeline .x span", "2026-03-14 08:00:00")
	p.fill("from", "2026-03-14 08:27\r")
	p.startsWith(".row .when", "2026-03-14 08:27:00.000")
	p.fill("from", "2026-03-15\r")
	p.sees("No entry is here or later")
	p.click("Earlier")
	p.sees("Offsets 77–101")
	p.fill("from", "10m\r")
	p.sees("An age counts back from now")
	p.fill("from", "2026-03-14 8h\r")
	p.sees(`"2026-03-14 8h"`)

	p.click("Arrival time")
	p.fill("from", "10m\r")
	p.sees("Offsets 0–24")
	p.losesSightOf("2026-03-14")
}

func TestAMergedStreamIsNotInOrderOfTime(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	for _, device := range [][2]string{{"late", "3600"}, {"early", "0"}, {"also early", "0"}} {
		p.puts("fleet", device[0], `Array.from({ length: 30 }, (_, i) => ({ time: (`+device[1]+` + i * 60) * 1000, body: i }))`)
	}
	p.visit("/streams/fleet")
	p.fill("from", "1970-01-01 00:10\r")
	p.startsWith(".row .place", "40")

	p.visit("/streams/fleet?span=60000..180000")
	p.sees("4 entries in the span")
	p.lists(".row .place", "31", "32", "61", "62")
	p.eval(`document.querySelector(".bars").focus()`)
	p.do(chromedp.KeyEvent(kb.Home))
	p.lists(".row .place", "30", "60")

	p.visit("/streams/fleet?span=0..1800000")
	p.sees("60 entries in the span", "Offsets 30–54")
	p.click("Newest")
	p.sees("Offsets 65–89")
	p.lists(".pager [aria-disabled=true]", "Later")
	p.click("Oldest")
	p.sees("Offsets 30–54")
	p.lists(".pager [aria-disabled=true]", "Earlier")
}

func TestASlowTimelineHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.imports("blackbox", "sensors.jsonl")
	release := p.holds(`command.op === "timeline"`)
	p.visit("/streams/blackbox")
	p.until(`held.length > 0`)
	p.sees("Reading the stream…", "Offsets 77–101")
	p.broker(`await c.publish("blackbox", "news")`)
	p.startsWith(".stats .value", "103")
	release()
	p.click("Refresh (1 new entry)")
	p.losesSightOf("Refresh")
}

func TestASpanOfAStreamWithDeletedEntriesIsListedToItsEnd(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	ids := p.broker(`await c.stream("log"); const ids = []; for (let i = 0; i < 6; i++) ids.push((await c.publish("log", i)).id); return ids.slice(1, 4).join(" ")`)
	brokertest.Must(t, s.redis(t).XDel(t.Context(), "log", strings.Fields(ids)...).Err())
	p.visit("/streams/log?span=0..9999999999999")
	p.sees("3 entries in the span")
	p.lists(".row .place", "0", "4", "5")
	p.lists(".pager [aria-disabled=true]", "Earlier", "Later")
}
