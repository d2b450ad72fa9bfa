package cli

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/ship/jsonl"
)

// blobEncodings are the values of --blobs.
var blobEncodings = map[string]func([]byte) string{
	"text":   func(b []byte) string { return string(b) },
	"base64": base64.StdEncoding.EncodeToString,
	"hex":    hex.EncodeToString,
}

func sqlCommand() *cli.Command {
	return &cli.Command{
		Name: "sql", Usage: "run a read-only query on a file's views", ArgsUsage: "[FILE] QUERY",
		Description: "The main views are streams, stream_entries, queues, queue_messages, consumer_offsets and pending.\n\n" +
			`   coney sql coney.db "SELECT time, json ->> 'temp' FROM stream_entries WHERE stream = 'temps'"`,
		Flags: []cli.Flag{
			shell.Switch("csv", "write CSV, for spreadsheets"), shell.Switch("json", "write a JSON object for each row"),
			&cli.StringFlag{Name: "blobs", Usage: "write every blob in this `ENCODING`: text, base64 or hex; with --json, all rows then have the same distinct members"},
			shell.IgnoredVhostFlag(),
		},
		Action: func(c *cli.Context) error {
			if c.Bool("csv") && c.Bool("json") {
				return shell.Usagef("choose one of --csv and --json")
			}
			encodeBlob := blobEncodings[c.String("blobs")]
			if encodeBlob == nil && c.IsSet("blobs") {
				return shell.Usagef("--blobs is %q, and must be text, base64 or hex", c.String("blobs"))
			}
			path, query := c.String("db"), c.Args().Get(c.NArg()-1)
			if c.NArg() == 2 {
				path = c.Args().First()
			} else if _, err := os.Stat(c.Args().First()); err == nil {
				return shell.Usagef("QUERY is missing: coney sql [FILE] QUERY")
			}
			return withReader(c, path, func(f *reader.File) error {
				r := &resultWriter{out: newOutput(c), csv: c.Bool("csv"), encodeBlob: encodeBlob}
				if err := f.Query(c.Context, query, r.head, r.row); err != nil {
					return err
				}
				err := r.flush()
				if !r.foundAny && comparesBodyWithText(query) {
					warn(c, "body is a blob, which text never matches: search the column text instead, as in text LIKE '%%fault%%'")
				}
				return err
			})
		},
	}
}

// comparesBodyWithText reports whether a query seems to compare the column body with a string or a pattern.
func comparesBodyWithText(query string) bool {
	stringOrComment := regexp.MustCompile(`(?s)'[^']*'|--[^\n]*|/\*.*?\*/`)
	bare := stringOrComment.ReplaceAllStringFunc(query, func(match string) string {
		if match[0] == '\'' {
			return "''"
		}
		return " "
	})
	const bodyFirst, stringFirst = `\bbody"?\s*(like\b|glob\b|(==?|is|in\s*\()\s*')`, `[^x']''\s*==?\s*(\w+\.)?"?body\b`
	return regexp.MustCompile(`(?i)` + bodyFirst + `|` + stringFirst).MatchString(bare)
}

// resultWriter writes a query's rows. It aligns a table one page at a time, so that its memory does not grow with the
// number of rows.
type resultWriter struct {
	out *output
	csv bool
	// encodeBlob is nil by default. Each blob is then written as text if it is text, and otherwise marked as base64.
	encodeBlob func([]byte) string

	columns []string
	page    [][]string
	bytes   int
	// foundAny says that some value was neither NULL nor 0, which are what an aggregate of no rows gives.
	foundAny bool
}

func (r *resultWriter) head(columns []string) {
	r.columns = columns
	if r.encodeBlob != nil {
		r.columns = distinctNames(columns)
	}
	if !r.out.json && len(columns) > 0 {
		values := make([]any, len(columns))
		for i, name := range columns {
			values[i] = name
		}
		_ = r.write(values) // after a failure, the next flush fails too
	}
}

// distinctNames numbers the repeats of a name: body, body_2, body_3. It skips a name that another column has.
func distinctNames(columns []string) (names []string) {
	for _, column := range columns {
		name := column
		for n := 2; slices.Contains(names, name) || name != column && slices.Contains(columns, name); n++ {
			name = column + "_" + strconv.Itoa(n)
		}
		names = append(names, name)
	}
	return names
}

func (r *resultWriter) row(values []any) error {
	for i, value := range values {
		if blob, isBlob := value.([]byte); isBlob && r.encodeBlob != nil {
			values[i] = r.encodeBlob(blob)
		}
		r.foundAny = r.foundAny || value != nil && value != int64(0)
	}
	return r.write(values)
}

func (r *resultWriter) write(values []any) error {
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
