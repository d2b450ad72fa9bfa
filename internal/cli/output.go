package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/jsonx"
)

var errOutput = errors.New("cannot write the output")

// output is a command's buffered standard output. The next flush reports a failed write.
type output struct {
	*bufio.Writer
	json     bool
	terminal bool
}

func newOutput(c *cli.Context) *output {
	return &output{Writer: bufio.NewWriterSize(c.App.Writer, 64<<10), json: c.Bool("json"), terminal: isTerminal(c.App.Writer)}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (o *output) flush() error {
	if err := o.Flush(); err != nil {
		return fmt.Errorf("%w: %w", errOutput, err)
	}
	return nil
}

func (o *output) line(text string) {
	_, _ = o.WriteString(text)
	_ = o.WriteByte('\n')
}

func (o *output) columns(rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = io.WriteString(w, strings.Join(row, "\t")+"\n") // a write to memory cannot fail
	}
	_ = w.Flush()
	for line := range strings.Lines(aligned.String()) {
		o.line(strings.TrimRight(line, " \n"))
	}
}

// fields writes an object's members, one on each line.
func (o *output) fields(object jsonx.Raw) {
	var rows [][]string
	for name, value := range object.Members() {
		rows = append(rows, []string{name, shell.Printable(value.Text())})
	}
	o.columns(rows)
}

// table writes JSON objects as rows under the named columns. The column "..." holds all the members that have no
// column. A name that ends in ? is a count that objects omit when it is 0. Such a column is shown only if some object
// has the count. A name that ends in ! is likewise shown only if some object has it, and stays empty in the others.
func (o *output) table(all []string, items []jsonx.Raw) {
	var columns []string
	for _, column := range all {
		if name := strings.TrimRight(column, "?!"); name == column || anyHas(items, name) {
			columns = append(columns, name)
		}
	}
	rows := [][]string{strings.Fields(strings.ToUpper(strings.Replace(strings.Join(columns, " "), "...", "options", 1)))}
	for _, item := range items {
		row := make([]string, len(columns))
		for i, column := range columns {
			row[i] = shell.Printable(cell(item, column, columns))
			if row[i] == "" && slices.Contains(all, column+"?") {
				row[i] = "0"
			}
		}
		rows = append(rows, row)
	}
	o.columns(rows)
}

// sparseTable is like table, but leaves out the columns that are empty in every row.
func (o *output) sparseTable(columns []string, items []jsonx.Raw) {
	o.table(slices.DeleteFunc(columns, func(column string) bool { return !anyHas(items, column) }), items)
}

func anyHas(items []jsonx.Raw, column string) bool {
	return slices.ContainsFunc(items, func(item jsonx.Raw) bool { return cell(item, column, nil) != "" })
}

func cell(item jsonx.Raw, column string, columns []string) string {
	const widest = 80
	if column == "..." {
		var others []string
		for name, value := range item.Members() {
			if !slices.Contains(columns, name) {
				others = append(others, name+"="+value.Text())
			}
		}
		return strings.Join(others, " ")
	}
	text := item.Get(column).Text()
	if binary := item.Get(column + "_base64"); binary != "" {
		text = "base64:" + binary.Text()
	}
	if (column == "body" || column == "headers") && len(text) > widest {
		text = strings.ToValidUTF8(text[:widest], "") + "…"
	}
	return text
}

func pluralOf(noun string) string {
	return strings.NewReplacer("cys", "cies", "rys", "ries").Replace(noun + "s")
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun = pluralOf(noun)
	}
	return humanize.Comma(n) + " " + noun
}

// progress shows the progress of long work on standard error, if that is a terminal.
type progress struct {
	terminal     io.Writer
	verb         string
	began, shown time.Time
}

func newProgress(c *cli.Context, verb string) *progress {
	p := &progress{verb: verb, began: time.Now()}
	if isTerminal(c.App.ErrWriter) {
		p.terminal = c.App.ErrWriter
	}
	return p
}

// isDue reports whether it is time to draw the line again.
func (p *progress) isDue() bool {
	const quiet, interval = 500 * time.Millisecond, 100 * time.Millisecond
	return p.terminal != nil && time.Since(p.began) > quiet && time.Since(p.shown) > interval
}

func (p *progress) update(messages int64) {
	if p.isDue() {
		p.show(messages)
	}
}

// showText is update for work that is not counted in messages.
func (p *progress) showText(text string) {
	if p.isDue() {
		p.shown = time.Now()
		_, _ = fmt.Fprint(p.terminal, "\r\x1b[K", text)
	}
}

func (p *progress) show(messages int64) {
	p.shown = time.Now()
	rate := int64(float64(messages) / time.Since(p.began).Seconds())
	_, _ = fmt.Fprintf(p.terminal, "\r\x1b[K%s %s, %s a second", p.verb, plural(messages, "message"), humanize.Comma(rate))
}

func (p *progress) finish(messages int64) {
	if !p.shown.IsZero() {
		p.show(messages)
		_, _ = fmt.Fprintln(p.terminal)
	}
}

// clear erases the progress line, so that a result can be printed in its place.
func (p *progress) clear() {
	if !p.shown.IsZero() {
		p.shown = time.Time{}
		_, _ = fmt.Fprint(p.terminal, "\r\x1b[K")
	}
}

func warn(c *cli.Context, format string, args ...any) {
	_, _ = fmt.Fprintln(c.App.ErrWriter, "coney:", shell.Printable(fmt.Sprintf(format, args...)))
}

// hint is like warn, but prints only to a terminal, so that scripts do not see it.
func hint(c *cli.Context, text string) {
	if isTerminal(c.App.ErrWriter) {
		warn(c, "%s", text)
	}
}

func number(object jsonx.Raw, name string) int64 {
	n, _ := strconv.ParseInt(string(object.Get(name)), 10, 64) // a missing member is zero
	return n
}

// withoutMembers returns a copy of a JSON object without the named members.
func withoutMembers(object jsonx.Raw, names ...string) []byte {
	b := []byte{'{'}
	for name, value := range object.Members() {
		if !slices.Contains(names, name) {
			b = append(jsonx.AppendName(b, name), value...)
		}
	}
	return append(b, '}')
}
