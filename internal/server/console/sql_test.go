package console_test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

func TestTheSQLBox(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.stream("temps"); await c.publish("temps", { temp: 21.5 })`)
	p.click("SQL")
	p.fill("sql", "SELECT json ->> 'temp', 9007199254740993, x'ff00', NULL FROM stream_entries")
	p.click("Run")
	p.lists("tbody td", "21.5", "9007199254740993", "ff 00", "NULL")
	p.fill("sql", "SELECT * FROM user")
	p.click("Run")
	p.sees(`"user" is closed`)
}

func (p tab) runs(sql string) {
	p.Helper()
	p.fill("sql", sql)
	p.click("Run")
}

func TestEveryStarterAndViewRunsOnAnEmptyFile(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.click("SQL")
	p.sees("redactions", "stream_latest", "stream_origins", "schedules")
	for chip := range strings.SplitSeq(p.eval(`return [...document.querySelectorAll(".chip")].map((e) => e.textContent).join("|")`), "|") {
		p.click(chip)
		p.until(`document.querySelector(".pager, .notice")`)
		p.lists(".notice")
	}
}

func TestTheStartersFindAFault(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t, "WebSocket connection")
	p.imports("black'box", "pump.jsonl")
	p.broker(`await c.queue("dead"); await c.queue("jobs", { "dead-letter-key": "dead" }); await c.publish("jobs", "poison");
		for await (const m of await c.consume("jobs", { count: 1 })) await m.reject()`)
	p.do(chromedp.Navigate(s.view(t) + "/#/sql"))
	for _, starter := range [][]string{
		{"Search for text", "2026-03-14 08:14:27.000", "FAULT overpressure"},
		{"Count by key", "cab.door", "3 rows"},
		{"Count by origin", "gw-7", "520"},
		{"Longest silences", "cab.door", "20 rows"},
		{"Dead letters", "jobs", "rejected", "poison"},
	} {
		p.click(starter[0])
		p.sees(starter[1:]...)
	}
	p.click("A field over time")
	p.lists(".lines bdi", "pump.1", "pump.2")
	p.click("Lows and highs")
	p.lists(".lines bdi", "low", "high")
}

func TestASearchOfTheBlobPointsToTheText(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.stream("log"); await c.publish("log", "a FAULT")`)
	p.click("SQL")
	p.runs("SELECT * FROM stream_entries WHERE body LIKE '%FAULT%'")
	p.sees("No rows", "Search the column text instead")
	p.runs("SELECT body FROM stream_entries WHERE text LIKE '%nothing%'")
	p.sees("No rows")
	p.losesSightOf("is a blob")
}

func TestAResultIsCharted(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.click("SQL")
	p.runs("WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 2000) SELECT i, -i AS down, i % 2 AS odd FROM n")
	p.click("Chart")
	p.lists(".lines button", "down-999 to 0", "odd0 to 1")
	p.sees("only its first 1,000 rows")
	p.fill("y", "d")
	p.fill("by", "o")
	p.lists(".lines button", "0-998 to 0", "1-999 to -1")
	p.click("Table")
	p.sees("-999")
	p.runs("SELECT 'only text'")
	p.click("Chart")
	p.sees("Nothing to chart")
}
