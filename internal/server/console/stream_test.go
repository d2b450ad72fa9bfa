package console_test

import (
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestAStreamByOffsetTimeAndSpan(t *testing.T) {
	s, p := newConsole(t)
	p.broker(`await c.stream("log", { "max-age": "7d" }); await Promise.all(Array.from({ length: 60 }, (_, i) => c.publish("log", "early " + i)))`)
	time.Sleep(200 * time.Millisecond) // for the timeline to have a gap
	later := time.Now().UTC().Format("2006-01-02 15:04:05.000")
	p.broker(`await Promise.all([c.publish("log", "late 0"), c.publish("log", "late 1")]); await c.call("offset", { name: "log", consumer: "archive", from: 20 })`)
	p.visit("/streams/log")
	p.sees("Offsets 37–61")
	p.click("Earlier")
	p.sees("Offsets 12–36")
	p.fill("from", "3\r")
	p.sees("Offsets 3–27")
	p.fill("from", later+"\r")
	p.lists(".row .preview", "late 0", "late 1")
	p.fill("from", "whenever\r")
	p.sees(`"whenever"`)

	bars := `document.querySelector(".bars")`
	x0, y := p.place(bars, 0.001)
	x1, _ := p.place(bars, 0.999)
	p.do(chromedp.DragAndDropXY(x0, y, x1, y))
	p.sees("62 entries in the span", "early 0")
	p.do(chromedp.KeyEvent(kb.End))
	p.until(`[...document.querySelectorAll(".row .preview")].at(-1)?.textContent === "late 1" && !document.body.innerText.includes("early")`)
	p.do(chromedp.KeyEvent(kb.Home))
	p.sees("early 0")
	p.losesSightOf("late 0")
	p.click("Zoom in")
	p.click("Show all")
	p.sees("Offsets 37–61")

	p.click("Live tail")
	p.sees("Following")
	p.broker(`await c.publish("log", "just now")`)
	p.lists("li:first-child .preview", "just now")

	client := s.redis(t)
	brokertest.Must(t, client.XGroupCreate(t.Context(), "log", "team", "0").Err())
	brokertest.Must(t, client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "team", Consumer: "w1", Streams: []string{"log", ">"}, Count: 2}).Err())
	p.click("Consumers")
	p.sees("archive\t20\t43", "\t1\t2\t61", "No consumer is connected") // the tail has stopped
	p.clickOn(`document.querySelector("td button.link")`)
	p.sees("Pending in team", "w1")
	p.click("Segments")
	p.sees("its newest entry is 7d old", "0–62\t63")
	p.click("Purge")
	p.click("Purge")
	p.sees("Dropped 63 entries")
	p.click("Entries")
	p.sees("The stream is empty", "No entries yet")
}
