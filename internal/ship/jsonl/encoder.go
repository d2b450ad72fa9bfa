// Package jsonl writes messages as JSON Lines and reads them back without loss. It also writes CSV.
package jsonl

import (
	"encoding/base64"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/offline/reader"
)

// Encoder writes entries as JSON Lines or CSV. It caches the text of the last entry's second, since the next entry
// often has the same one.
type Encoder struct {
	// ShowsKinds adds the columns kind and due to CSV, which tell list items and delayed messages from the others.
	ShowsKinds bool

	second int64
	text   []byte
}

// appendTime writes RFC 3339 with milliseconds.
func (w *Encoder) appendTime(b []byte, ms int64) []byte {
	t := reader.Time(ms)
	if t.Unix() != w.second || w.text == nil {
		w.second, w.text = t.Unix(), t.AppendFormat(w.text[:0], "2006-01-02T15:04:05.")
	}
	n := t.Nanosecond() / 1e6
	return append(append(b, w.text...), byte('0'+n/100), byte('0'+n/10%10), byte('0'+n%10), 'Z')
}

// delayedExchange is the member that names the exchange in which a message waits.
const delayedExchange = "delayed_exchange"

// memberFor returns the member that names a line's destination.
func memberFor(kind string) string {
	if kind == reader.Exchange {
		return delayedExchange
	}
	return kind
}

// AppendLine appends an entry as a JSON object and a line end.
func (w *Encoder) AppendLine(b []byte, e *reader.Entry) []byte {
	b = jsonx.AppendString(jsonx.AppendName(append(b, '{'), memberFor(e.From.Kind)), e.From.Name)
	if e.From.Delayed > 0 {
		b = append(w.appendTime(append(b, `,"due":"`...), e.Due), '"')
	} else {
		b = strconv.AppendInt(append(b, `,"offset":`...), e.Offset, 10)
	}
	if e.IsIn(reader.Stream) {
		b, _ = e.ID.AppendText(append(b, `,"id":"`...))
		b = append(b, '"')
	}
	b = append(w.appendTime(append(b, `,"time":"`...), e.Time), '"')
	if e.Origin != nil {
		b = jsonx.AppendString(append(b, `,"origin":`...), e.Origin.Name)
	}
	if e.Exchange != "" {
		b = jsonx.AppendString(append(b, `,"exchange":`...), e.Exchange)
	}
	if e.From.Kind != reader.List {
		b = jsonx.AppendString(append(b, `,"key":`...), e.Key)
	}
	if e.Transient {
		b = append(b, `,"transient":true`...)
	}
	if e.Fields {
		b = append(b, `,"fields":true`...)
	}
	properties, headers := codec.Encode(e.Message)
	if properties != "" {
		b = append(append(b, `,"properties":`...), properties...)
	}
	if headers != "" {
		b = append(append(b, `,"headers":`...), headers...)
	}
	if utf8.Valid(e.Body) {
		return append(jsonx.AppendString(append(b, `,"body":`...), e.Body), "}\n"...)
	}
	return append(base64.StdEncoding.AppendEncode(append(b, `,"body_base64":"`...), e.Body), "\"}\n"...)
}

// CSVHead returns the start of a CSV file. Its byte order mark tells spreadsheets that the text is UTF-8.
func (w *Encoder) CSVHead() string {
	const head = "\ufeffname,offset,id,time,origin,exchange,key,properties,headers,body,body_base64"
	if w.ShowsKinds {
		return head + ",kind,due\r\n"
	}
	return head + "\r\n"
}

// AppendRow appends an entry as a row of CSV.
func (w *Encoder) AppendRow(b []byte, e *reader.Entry) []byte {
	b = append(AppendCell(b, e.From.Name), ',')
	if e.From.Delayed == 0 {
		b = strconv.AppendInt(b, e.Offset, 10)
	}
	b = append(b, ',')
	if e.IsIn(reader.Stream) {
		b, _ = e.ID.AppendText(b)
	}
	b = w.appendTime(append(b, ','), e.Time)
	body := string(e.Body)
	if !IsText(body) {
		body = ""
	}
	properties, headers := codec.EncodeWithoutEnvelope(e.Message)
	for _, cell := range [...]string{e.OriginName(), e.Exchange, e.Key, properties, headers, body} {
		b = AppendCell(append(b, ','), cell)
	}
	b = append(b, ',')
	if len(body) < len(e.Body) {
		b = AppendCell(b, base64.StdEncoding.EncodeToString(e.Body))
	}
	if w.ShowsKinds {
		b = append(append(append(b, ','), e.From.Kind...), ',')
		if e.From.Delayed > 0 {
			b = w.appendTime(b, e.Due)
		}
	}
	return append(b, "\r\n"...)
}

// IsText reports whether text is UTF-8 with no control characters but tabs and line ends.
func IsText(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			return false
		}
	}
	return utf8.ValidString(text)
}

// AppendCell appends a CSV cell that no spreadsheet will run as a formula. It puts an apostrophe before text that could
// be a formula. It does the same after each semicolon, tab and line end, since a spreadsheet may be set to start a new
// cell there even inside quotes.
func AppendCell(b []byte, text string) []byte {
	if !IsText(text) {
		text = strings.Map(func(r rune) rune {
			if r < ' ' {
				return utf8.RuneError
			}
			return r
		}, text)
	}
	if !strings.ContainsAny(text, "\",;\t\r\n") && !isFormula(text) {
		return append(b, text...)
	}
	b = append(b, '"')
	for text != "" {
		end := strings.IndexAny(text, ";\t\r\n") + 1
		if end == 0 {
			end = len(text)
		}
		if isFormula(text[:end]) {
			b = append(b, '\'')
		}
		for _, c := range []byte(text[:end]) {
			b = append(b, c)
			if c == '"' {
				b = append(b, '"')
			}
		}
		text = text[end:]
	}
	return append(b, '"')
}

// isFormula reports whether a spreadsheet could take text for a formula. A plain number such as -4.5 is not a formula.
func isFormula(text string) bool {
	text = strings.TrimLeftFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '"' || r == '\ufeff' })
	first, _ := utf8.DecodeRuneInString(text)
	if !strings.ContainsRune("=+-@＝＋－＠", first) {
		return false
	}
	_, notNumber := strconv.ParseFloat(text, 64)
	return notNumber != nil || strings.Trim(text, "+-.0123456789eE") != ""
}
