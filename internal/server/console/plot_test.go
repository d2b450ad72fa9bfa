package console_test

import (
	"bytes"
	"encoding/base64"
	"encoding/csv"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
)

const plotArea = `document.querySelector(":not(.stale) > .graph .area")`

func (p tab) dragsOnThePlot(from, to float64) {
	p.Helper()
	x0, y := p.place(plotArea, from)
	x1, _ := p.place(plotArea, to)
	p.do(chromedp.DragAndDropXY(x0, y, x1, y))
}

// downloads clicks a button, and returns the name and the content of the file that the page saves.
func (p tab) downloads(button string) (name string, content []byte) {
	p.Helper()
	p.eval(`window.saved = null; let blob; URL.createObjectURL = (made) => ((blob = made), "");
		HTMLAnchorElement.prototype.click = async function () { saved = btoa(Array.from(await blob.bytes(), (b) => String.fromCharCode(b)).join("")) + " " + this.download }`)
	p.click(button)
	p.until("saved")
	encoded, name, _ := strings.Cut(p.eval("return saved"), " ")
	content, err := base64.StdEncoding.DecodeString(encoded)
	brokertest.Must(p, err)
	return name, content
}

// csvOffsets downloads the entries as CSV, and returns their offsets.
func (p tab) csvOffsets() []string {
	p.Helper()
	_, content := p.downloads("Download CSV")
	records, err := csv.NewReader(bytes.NewReader(content)).ReadAll()
	brokertest.Must(p, err)
	var offsets []string
	for _, record := range records[1:] {
		offsets = append(offsets, record[1])
	}
	return offsets
}

func TestFromAClickOnAFieldToASnapshotOfTheFault(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t, "WebSocket connection")
	p.imports("blackbox", "pump.jsonl")
	p.do(chromedp.Navigate(s.view(t) + "/#/streams/blackbox?text=FAULT"))
	p.clickOn(`document.querySelector(".row")`)
	p.lists("button.plottable", `"bar": 5.19`, `"id": 17`)
	p.click(`"bar"`)
	p.lists(".lines bdi", "pump.2")
	p.click("Clear")
	p.lists(".lines bdi", "pump.1", "pump.2")
	p.sees("other entries have no number there")

	p.fill("key", "pump.2\r")
	p.lists(".lines bdi", "pump.2")
	p.dragsOnThePlot(0.7, 0.76)
	p.sees("matches in the span", "FAULT overpressure")
	offsets := p.csvOffsets()
	p.lists(".row .place", offsets...)
	p.click("Zoom in")
	p.sees(strconv.Itoa(len(offsets)) + " values from")
	p.lists(".row .place", offsets...)

	name, content := p.downloads("Download snapshot")
	if !strings.HasPrefix(name, "blackbox-20260314T08") || !strings.HasSuffix(name, ".db.zst") {
		t.Errorf("the snapshot is named %s", name)
	}
	received := filepath.Join(t.TempDir(), name)
	brokertest.Must(t, os.WriteFile(received, content, 0o600))
	p.do(chromedp.Navigate(viewFile(t, received) + "/#/streams/blackbox"))
	p.sees(name)
	p.lists(".row .place", offsets...)
}

func TestAPlotByKeyboard(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.puts("s", "a", `Array.from({ length: 100 }, (_, i) => ({ time: i * 1000, body: { at: { v: [0, String(-i)] } } }))`)
	p.visit("/streams/s")
	p.fill("field", "at.nothing\r")
	p.sees("100 entries were read, and none has a number at at.nothing.")
	p.fill("field", "$.[\r")
	p.sees("is not a JSON path")
	p.eval(`document.querySelector(".row").focus()`)
	p.do(chromedp.KeyEvent("\r"))
	p.eval(`document.querySelectorAll("button.plottable")[1].focus()`)
	p.do(chromedp.KeyEvent("\r"))
	p.sees("Plot of $.at.v[1]", "-99 to 0")

	p.eval(plotArea + `.focus()`)
	p.do(chromedp.KeyEvent(kb.Home))
	p.lists(".row .place", "0", "1")
	p.do(chromedp.KeyEvent(kb.ArrowRight), chromedp.KeyEvent(kb.ArrowRight, chromedp.KeyModifiers(chromedp.ModifierShift)))
	p.lists(".row .place", "2", "3", "4", "5")
	p.sees("Its points go from -5 to -2.")
	p.do(chromedp.KeyEvent("\r"))
	p.sees("4 values from")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.sees("100 values from", "Offsets 75–99")
}

func TestLinesAndTheReadOut(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.puts("fleet", "north", `Array.from({ length: 5000 }, (_, i) => ({ time: i * 1000, key: "k" + (i % 22), body: i === 2500 ? 99 : i % 2 }))`)
	p.puts("fleet", "south", `[{ time: 1000, key: "k0", body: true }]`)
	p.visit("/streams/fleet?field=$")
	p.lists(".lines button", "north0 to 99", "south1")
	p.sees("5,001 values", "thinned")
	p.until(`document.querySelector(".dots").getAttribute("d")`) // the lone point of south
	x, y := p.place(plotArea, 0.5)
	p.do(chromedp.MouseEvent("mouseMoved", x, y-80))
	p.lists(".readout > *", "99", "north", "1970-01-01 00:41:40.000")
	p.click("north")
	p.startsWith(".graph .y span", "1.10")
	p.click("By key")
	p.until(`document.querySelectorAll(".lines li").length === 21`)
	p.sees("all others")
	p.click("One line")
	p.lists(".lines bdi", "$")
}

func TestValueAxes(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	for values, want := range map[string]string{
		"-18.4, 3":                 "-20 -10 0 10",
		"0, 0":                     "-1 0 1",
		"0.1, 0.3":                 "0.1 0.2 0.3",
		"1000.0001, 1000.0003":     "1,000.0001 1,000.0002 1,000.0003",
		"1e-9, 3e-9":               "1e-9 2e-9 3e-9",
		"-1.7e308, 1.7e308":        "-1.70e+308 1.70e+308",
		"0.3, 0.30000000000000004": "0.25 0.30 0.35",
	} {
		got := p.eval(`return (await import("/console/axis.js")).numberAxis(` + values + `, 2.5).ticks.map((tick) => tick.label).join(" ")`)
		if got != want {
			t.Errorf("%s: %s, want %s", values, got, want)
		}
	}
}

func TestKeysOriginsAndFieldNamesStayText(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	for i, name := range []string{`<img src=x onerror="document.title='markup'">`, `a/b?c=d&e+f%2F'"\.[0]`, "заказы 🐇", "__proto__"} {
		stream := "s" + strconv.Itoa(i)
		p.puts(stream, name, `[{ time: 0, key: `+quote(name)+`, body: { [`+quote(name)+`]: 7 } }, { time: 1, key: "other", body: 0 }]`)
		p.visit("/streams/" + stream)
		p.fill("key", name+"\r")
		p.fill("origin", name+"\r")
		p.lists(".row .source bdi", name, name)
		p.clickOn(`document.querySelector(".row")`)
		p.clickOn(`document.querySelector("button.plottable")`)
		p.lists(".lines button", name+"7")
		p.click("By origin")
		p.do(chromedp.Reload())
		p.lists(".lines button", name+"7")
		p.dragsOnThePlot(0.1, 0.9)
		p.lists(".readout bdi", name)
		p.equal(strings.Join(p.csvOffsets(), " "), "0")
		p.lists("main img")
	}
}

func TestAReaderPlotsAndDownloadsASpanOfArrivalTimes(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t, "401")
	p.broker(`await c.call("create-vhost", { name: "a/b" }); await c.call("vhost", { name: "a/b" }); await c.stream("log");
		await c.call("put", { name: "log", body: "1", origin: "a", "origin-stream": "a", "origin-offset": 0, "origin-time": 5 });
		for (let i = 2; (await c.browse("log")).messages.every((m, _, all) => m.time === all[0].time); i++) await c.publish("log", i)`)
	brokertest.Must(t, s.AddUser(t.Context(), "reader", "the reader's password", broker.Role{}))
	brokertest.Must(t, s.In("a/b").Grant(t.Context(), "reader", broker.Rights{Read: "^log$"}))
	p.do(chromedp.Navigate(s.url+"/#/streams/log?clock=arrival&field=$&vhost="+url.QueryEscape("a/b")), chromedp.Reload())
	p.logIn("reader", "the reader's password")
	p.dragsOnThePlot(0.001, 0.002)
	p.sees("in the span")
	offsets := p.csvOffsets()
	p.equal(offsets[0], "0")
	p.lists(".row .place", offsets...)
	p.lists(".strip button", "Download CSV")

	p.eval(`const real = fetch; window.fetch = (url, options) => real(url.replace("a%2Fb", "gone"), options)`)
	p.click("Download CSV")
	p.sees("Nothing was downloaded")
}

func TestASnapshotOfArrivalTimesSaysWhenItIsEmpty(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.puts("log", "a", `[{ time: 5, body: 1 }]`)
	p.visit("/streams/log?clock=arrival&span=0..10")
	p.sees("No entry is in this span")
	p.downloads("Download snapshot")
	p.sees("Nothing was selected")
}
