package cli

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/jsonl"
)

func inspectCommand() *cli.Command {
	return &cli.Command{
		Name: "inspect", Usage: "say what is in a file, without changing it", ArgsUsage: "[FILE]",
		Flags: []cli.Flag{&cli.StringFlag{Name: "vhost", Hidden: true}},
		Action: func(c *cli.Context) error {
			return withReader(c, fileArgument(c), func(f *reader.File) error {
				summary, err := f.Inspect(c.Context)
				if err != nil {
					return err
				}
				out := newOutput(c)
				if !out.json {
					printSummary(out, &summary)
				} else if err := json.NewEncoder(out).Encode(summary); err != nil {
					return err
				}
				return out.flush()
			})
		},
	}
}

func printSummary(out *output, s *reader.Summary) {
	head := shell.Printable(s.File) + ": " + humanize.IBytes(uint64(s.Bytes))
	if !s.Frozen.IsZero() {
		head += ", a snapshot frozen at " + s.Frozen.Format(time.DateTime) + " UTC"
	}
	out.line(head)
	if m := s.MQTT; m != (reader.MQTTContent{}) {
		out.line(fmt.Sprintf("MQTT: %s with %s, %s and %s.", plural(m.Sessions, "session"), plural(m.Subscriptions, "subscription"),
			plural(m.Retained, "retained message"), plural(m.Wills, "will")))
	}
	if len(s.Destinations) == 0 {
		out.line("It has no queues or streams.")
		return
	}
	count := func(n int64) string { return strings.TrimPrefix(humanize.Comma(n), "0") }
	contents := [][]string{{"VHOST", "NAME", "KIND", "MESSAGES", "BYTES", "UNACKED", "DELAYED", "FIRST (UTC)", "LAST (UTC)", "OVER TIME"}}
	consumers := [][]string{{"VHOST", "STREAM", "READER", "KIND", "LAG", "PENDING"}}
	for _, d := range s.Destinations {
		vhost, name, bytes, first, last := shell.Printable(d.Vhost), shell.Printable(d.Name), "", "", ""
		if !d.First.IsZero() {
			bytes, first, last = humanize.IBytes(uint64(d.Bytes)), d.First.Format(time.DateTime), d.Last.Format(time.DateTime)
		}
		isOnlyVhost := s.Destinations[0].Vhost == s.Destinations[len(s.Destinations)-1].Vhost
		if vhost == core.DefaultVhost && isOnlyVhost {
			vhost = ""
		}
		contents = append(contents, []string{vhost, name, d.Kind, humanize.Comma(d.Messages), bytes, count(d.Unacked), count(d.Delayed), first, last, bars(d.Histogram)})
		for _, r := range d.Consumers {
			consumers = append(consumers, []string{vhost, name, shell.Printable(r.Name), r.Kind, humanize.Comma(r.Lag), count(r.Pending)})
		}
	}
	for _, rows := range [][][]string{contents, consumers} {
		if len(rows) > 1 {
			out.line("")
			out.columns(withoutEmptyColumns(rows))
		}
	}
}

func withoutEmptyColumns(rows [][]string) [][]string {
	for column := len(rows[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return rows
}

// bars draws a histogram. A dot marks a period with no messages.
func bars(counts []int64) string {
	heights := []rune("·▁▂▃▄▅▆▇█")
	drawn := make([]rune, len(counts))
	for i, n := range counts {
		drawn[i] = heights[int(math.Ceil(float64(n)*8/float64(max(slices.Max(counts), 1))))]
	}
	return string(drawn)
}

func sqlCommand() *cli.Command {
	return &cli.Command{
		Name: "sql", Usage: "run a read-only query on a file's views", ArgsUsage: "[FILE] QUERY",
		Description: "The main views are streams, stream_entries, queues, queue_messages, consumer_offsets and pending.\n\n" +
			`   coney sql coney.db "SELECT time, json ->> 'temp' FROM stream_entries WHERE stream = 'temps'"`,
		Flags: []cli.Flag{
			shell.Switch("csv", "write CSV, for spreadsheets"), shell.Switch("json", "write a JSON object for each row"),
			&cli.StringFlag{Name: "vhost", Hidden: true},
		},
		Action: func(c *cli.Context) error {
			if c.Bool("csv") && c.Bool("json") {
				return shell.Usagef("choose one of --csv and --json")
			}
			path := c.String("db")
			if c.NArg() == 2 {
				path = c.Args().First()
			} else if _, err := os.Stat(c.Args().First()); err == nil {
				return shell.Usagef("QUERY is missing: coney sql [FILE] QUERY")
			}
			return withReader(c, path, func(f *reader.File) error {
				r := &resultWriter{out: newOutput(c), csv: c.Bool("csv")}
				if err := f.Query(c.Context, c.Args().Get(c.NArg()-1), r.head, r.row); err != nil {
					return err
				}
				return r.flush()
			})
		},
	}
}

// resultWriter writes a query's rows. It aligns a table one page at a time, so that its memory does not grow with the
// number of rows.
type resultWriter struct {
	out     *output
	csv     bool
	columns []string
	page    [][]string
	bytes   int
}

func (r *resultWriter) head(columns []string) {
	r.columns = columns
	if !r.out.json && len(columns) > 0 {
		values := make([]any, len(columns))
		for i, name := range columns {
			values[i] = name
		}
		_ = r.row(values) // after a failure, the next flush fails too
	}
}

func (r *resultWriter) row(values []any) error {
	const pageBytes, cellBytes = 256 << 10, 16
	var b []byte
	var cells []string
	for i, value := range values {
		text := cellText(value)
		r.bytes += cellBytes + len(text)
		switch {
		case r.out.json && i == 0:
			b = appendJSONCell([]byte{'{'}, r.columns[i], value)
		case r.out.json:
			b = appendJSONCell(b, r.columns[i], value)
		case r.csv && i == 0:
			b = jsonl.AppendCell(b, text)
		case r.csv:
			b = jsonl.AppendCell(append(b, ','), text)
		default:
			cells = append(cells, shell.Printable(text))
		}
	}
	switch {
	case r.out.json:
		r.out.line(string(b) + "}")
	case r.csv && r.out.terminal:
		r.out.line(shell.Escape(string(b), "\t\n"))
	case r.csv:
		r.out.line(string(b))
	default:
		r.page = append(r.page, cells)
	}
	if r.bytes >= pageBytes {
		return r.flush()
	}
	return nil
}

func (r *resultWriter) flush() error {
	r.out.columns(r.page)
	r.page, r.bytes = nil, 0
	return r.out.flush()
}

func cellText(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case []byte:
		if !jsonl.IsText(string(v)) {
			return "base64:" + base64.StdEncoding.EncodeToString(v)
		}
		return string(v)
	case float64:
		if size := math.Abs(v); size == 0 || size >= 1e-6 && size < 1e21 {
			return strconv.FormatFloat(v, 'f', -1, 64)
		}
	}
	return fmt.Sprint(value)
}

func appendJSONCell(b []byte, name string, value any) []byte {
	if v, ok := value.([]byte); ok && !utf8.Valid(v) {
		return jsonx.AppendString(jsonx.AppendName(b, name+"_base64"), base64.StdEncoding.EncodeToString(v))
	}
	b = jsonx.AppendName(b, name)
	switch v := value.(type) {
	case nil:
		return append(b, "null"...)
	case []byte:
		return jsonx.AppendString(b, v)
	case int64, float64:
		return append(b, strings.Replace(strings.TrimPrefix(cellText(v), "+"), "Inf", "9e999", 1)...) // SQLite writes infinity as 9e999
	}
	return jsonx.AppendString(b, cellText(value))
}
