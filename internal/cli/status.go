package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/jsonx"
)

func statusCommands() []*cli.Command {
	return []*cli.Command{
		{
			Name: "status", Usage: "show the broker at a glance: depth, lag, rates, latency, disk and alarms",
			Description: "Rates are measured over half a second. The exit code is 1 while an alarm is raised.", Action: runStatus,
		},
		commandGroup("connection", "list and close connections",
			admin{name: "list", verb: "CONNECTIONS", kind: lists, result: "id protocol address user vhost name since channels consumers unacked published delivered"},
			admin{name: "close", verb: "CLOSE-CONNECTION", kind: changes}),
		commandGroup("consumer", "list and stop consumers",
			admin{name: "list", verb: "CONSUMERS", kind: lists, result: "id source kind tag connection user prefetch unacked delivered lag"},
			admin{name: "close", verb: "CLOSE-CONSUMER", kind: changes}),
	}
}

// statusReport holds the replies to two STATUS requests, from which rates are computed.
type statusReport struct {
	before, now jsonx.Raw
	span        time.Duration // the time between the requests, or zero if no server is running
}

func runStatus(c *cli.Context) error {
	var g statusReport
	err := throughHolder(c, access{json: true, onlyReads: true}, func(l *link) (err error) {
		g.now, err = l.ask(c.Context, request("STATUS"), true)
		if err != nil || l.holdsFile || c.Bool("json") {
			return err
		}
		began := time.Now()
		time.Sleep(500 * time.Millisecond)
		g.before = g.now
		g.now, err = l.ask(c.Context, request("STATUS"), true)
		g.span = time.Since(began)
		return err
	})
	if err != nil {
		return err
	}
	out := newOutput(c)
	if out.json {
		out.line(string(withoutMembers(g.now, "ok")))
	} else {
		out.columns(g.rows())
	}
	for name := range g.now.Get("alarms").Members() {
		err = fmt.Errorf("the %s alarm is raised", name)
	}
	return errors.Join(out.flush(), err)
}

func (g statusReport) count(name string) string { return humanize.Comma(number(g.now, name)) }
func (g statusReport) size(name string) string  { return humanize.IBytes(uint64(number(g.now, name))) }

func (g statusReport) rate(name string) string {
	perSecond := float64(number(g.now, name)-number(g.before, name)) / g.span.Seconds()
	return fmt.Sprintf("%s, now %s a second", g.count(name), humanize.Comma(max(int64(perSecond), 0)))
}

func (g statusReport) perCommit(name string) time.Duration {
	return time.Duration(number(g.now, name)/max(number(g.now, "commits"), 1)) * time.Microsecond
}

func (g statusReport) rows() [][]string {
	disk := fmt.Sprintf("%s, of which %s is unused; WAL %s", g.size("file-bytes"), g.size("unused-bytes"), g.size("wal-bytes"))
	if g.now.Get("max-bytes") != "" {
		disk += "; limit " + g.size("max-bytes")
	}
	if g.now.Get("disk-free") != "" {
		disk += "; " + g.size("disk-free") + " free"
	}
	rows := [][]string{
		{"file", shell.Printable(g.now.Get("file").Text())},
		{"size", disk},
		{"queues", fmt.Sprintf("%s, with %s ready and %s unacknowledged", g.count("queues"), g.count("ready"), g.count("unacked"))},
		{"streams", fmt.Sprintf("%s, with %s entries; the greatest lag is %s", g.count("streams"), g.count("entries"), g.count("lag"))},
		{"lists", fmt.Sprintf("%s, with %s items", g.count("lists"), g.count("items"))},
	}
	if g.now.Get("dropped-when-full") != "" {
		rows = append(rows, []string{"dropped", g.count("dropped-when-full") + " of the streams' oldest entries, because the file was full"})
	}
	if g.now.Get("delayed") != "" {
		rows = append(rows, []string{"delayed", g.count("delayed") + " waiting for a delay or a retry"})
	}
	if g.now.Get("dead-letters") != "" || g.now.Get("dead-letters-dropped") != "" {
		rows = append(rows, []string{"dead letters", fmt.Sprintf("%s waiting for their target, and %s dropped because the target was missing or full", g.count("dead-letters"), g.count("dead-letters-dropped"))})
	}
	if number(g.now, "mqtt-sessions")+number(g.now, "mqtt-retained")+number(g.now, "mqtt-dropped") > 0 {
		rows = append(rows, []string{"mqtt", fmt.Sprintf("%s, of which %s connected, with %s; %s; %s dropped",
			plural(number(g.now, "mqtt-sessions"), "session"), g.count("mqtt-connected"), plural(number(g.now, "mqtt-subscriptions"), "subscription"),
			plural(number(g.now, "mqtt-retained"), "retained message"), g.count("mqtt-dropped"))})
	}
	if g.span == 0 {
		rows = append(rows, []string{"server", "none has the file"})
	} else {
		rows = append(rows, [][]string{
			{"server", "up since " + shell.Printable(g.now.Get("started").Text())},
			{"clients", plural(number(g.now, "connections")-1, "connection") + " besides this one, " + plural(number(g.now, "consumers"), "consumer")},
			{"published", g.rate("published")}, {"delivered", g.rate("delivered")}, {"acked", g.rate("acked")},
			{"commits", fmt.Sprintf("%s; each took %v, and its sync %v", g.rate("commits"), g.perCommit("commit-us"), g.perCommit("sync-us"))},
		}...)
	}
	if g.now.Get("forwards") != "" {
		rows = append(rows, []string{"forwards", fmt.Sprintf("%s, of which %s down, with %s messages to send", g.count("forwards"), g.count("forwards-down"), g.count("forward-lag"))})
	}
	if g.now.Get("frozen") == "true" && g.now.Get("alarms").Get("frozen") == "" {
		rows = append(rows, []string{"frozen", "nothing expires or is forwarded until 'coney thaw'"})
	}
	rowsBeforeAlarms := len(rows)
	for name, cause := range g.now.Get("alarms").Members() {
		rows = append(rows, []string{"ALARM", shell.Printable(name + ": " + cause.Text())})
	}
	if len(rows) == rowsBeforeAlarms {
		rows = append(rows, []string{"alarms", "none"})
	}
	return rows
}
