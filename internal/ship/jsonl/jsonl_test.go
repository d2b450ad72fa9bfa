package jsonl

import (
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/message"
)

func readAll(input string) (lines []Line, err error) {
	r, err := NewReader(iotest.OneByteReader(strings.NewReader(input)), Options{Into: Place{"stream", "s"}, MaxBody: 1000})
	for err == nil {
		var line Line
		line, err = r.Next()
		if err == nil {
			lines = append(lines, line)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return lines, err
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestReadsTextAsPeopleSaveIt(t *testing.T) {
	const clean = "{\"body\":\"20 °C 🌡\"}\n{\"body\":{\"a\": 1}}\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "CRLF": crlf, "CR": strings.ReplaceAll(clean, "\n", "\r"), "no last end": strings.TrimSpace(clean),
		"blank lines": "\n" + strings.ReplaceAll(clean, "\n", " \n\t\n"), "joined": strings.ReplaceAll(clean, "\n", "\n\ufeff"), "DOS": crlf + "\x1a",
		"PowerShell": inUTF16(binary.LittleEndian, "\ufeff"+crlf), "big-endian": inUTF16(binary.BigEndian, "\ufeff"+clean),
		"UTF-16 without BOM": inUTF16(binary.LittleEndian, clean),
	} {
		lines, err := readAll(text)
		if err != nil || len(lines) != 2 || string(lines[0].Body) != "20 °C 🌡" || string(lines[1].Body) != `{"a": 1}` || lines[1].Key != "s" {
			t.Errorf("%s: %+v, %v", name, lines, err)
		}
	}
}

func TestAnErrorNamesTheLineAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"{\"body\":\"20 \xb0C\"}":                      "not UTF-8",
		`{"body":"a"`:                                  "not JSON: unexpected end",
		`{"body":1}{"body":2}`:                         "at byte 11",
		`[`:                                            "part of a longer JSON document",
		`[{"body":1}]`:                                 "not a JSON object",
		`{"body":-Infinity}`:                           "no NaN or Infinity",
		`// notes`:                                     "no comments",
		`{"temp":21}`:                                  "--bodies",
		`{"key":"k"}`:                                  `no "body"`,
		`{"body":1,"body":2}`:                          "twice",
		`{"body_base64":"!"}`:                          "must be base64",
		`{"body":1,"time":"noon"}`:                     "must be a time",
		`{"body":1,"time":"NaN"}`:                      "must be a time",
		`{"body":1,"time":1798156800000000}`:           "looks like Unix microseconds",
		`{"body":1,"time":"1798156800000000000"}`:      "looks like Unix nanoseconds",
		`{"body":1,"key":7}`:                           "must be a string",
		`{"body":1,"fields":true}`:                     "not a JSON object",
		`{"body":1,"headers":"a"}`:                     "must be an object",
		`{"body":1,"transient":"y"}`:                   "true or false",
		`{"body":1,"properties":{"priority":300}}`:     "cannot be",
		`{"body":"` + strings.Repeat("x", 1001) + `"}`: "larger than the limit",
	} {
		if _, err := readAll("{\"body\":0}\r\r\n\r\n" + text); err == nil || !strings.HasPrefix(err.Error(), "line 3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
	if _, err := readAll(inUTF16(binary.LittleEndian, "{\"body\":0}\n{\"body\":1}") + "\x00"); !strings.HasPrefix(fmt.Sprint(err), "line 2: it is not JSON") {
		t.Errorf("UTF-16 that ends in half a character: %v", err)
	}
}

func TestTimesWithAnyZone(t *testing.T) {
	for _, text := range []string{
		"1970-01-01T00:00:01.5Z", "1970-01-01 00:00:01.500", "1970-01-01T01:00:01.5+0100", "1970-01-01 01:00:01.5+01", "1970-01-01 00:00:01.5 UTC", "1970-01-01 01:00:01.5 +0100",
	} {
		if lines, err := readAll(`{"body":0,"time":"` + text + `"}`); err != nil || *lines[0].Time != 1500 {
			t.Errorf("%s: %+v, %v", text, lines, err)
		}
	}
}

func TestUnixTimes(t *testing.T) {
	for text, want := range map[string]int64{
		`1798156800`: 1798156800000, `1798156800.123`: 1798156800123, `"1798156800.5"`: 1798156800500, `1.7981568e9`: 1798156800000,
		`1798156800123`: 1798156800123, `"1798156800123"`: 1798156800123, `0`: 0, `-1.5`: -1500,
		`99999999999`: 99999999999000, `100000000000`: 100000000000,
	} {
		if lines, err := readAll(`{"body":0,"time":` + text + `}`); err != nil || *lines[0].Time != want {
			t.Errorf("%s: %+v, %v", text, lines, err)
		}
	}
}

func TestAnotherProgramsLinesPointToBodies(t *testing.T) {
	for _, text := range []string{`{"ts":1,"temp":21}`, `{"time":"noon","temp":21}`, `{"key":7}`, `{"origin":{"x":1}}`, `{"id":3}`, `{"a":1,"a":2}`, `21.5`} {
		if _, err := readAll(text); !strings.HasPrefix(fmt.Sprint(err), "line 1: use --bodies ") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

var source = &reader.Destination{Kind: "stream", Name: "s"}

func TestAnyMessageSurvivesExportAndImport(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return string(rapid.SliceOfN(rapid.Byte(), 0, 12).Draw(t, "text")) }
		m := message.Message{Exchange: text(), Key: text(), Body: []byte(text()), MessageID: text(), Transient: rapid.Bool().Draw(t, "transient"), Headers: message.Table{
			{Name: text(), Value: message.String(text())}, {Name: text(), Value: message.Array(message.Bytes([]byte(text())), message.Float(rapid.Float64().Draw(t, "f")))},
		}}
		when := rapid.Int64Range(-1e13, 1e14).Draw(t, "time")
		lines, err := readAll(string(new(Encoder).AppendLine(nil, &reader.Entry{Message: &m, From: source, Time: when})))
		if err != nil || !reflect.DeepEqual(*lines[0].Message, m) || *lines[0].Time != when {
			t.Fatalf("%+v, %v", lines, err)
		}
	})
}

func TestNoCellRunsAsAFormula(t *testing.T) {
	for body, want := range map[string]string{
		"=1+1": "'=1+1", "+A1": "'+A1", "-2+3": "'-2+3", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", "＝1": "'＝1", "-Inf": "'-Inf",
		"\t=1": "\t'=1", "a;=1": "a;'=1", "a\n=1": "a\n'=1", `";"=1`: `";'"=1`, "-18.5": "-18.5", "a=1": "a=1", `{"a":1,"b":2}`: `{"a":1,"b":2}`,
	} {
		row := new(Encoder).AppendRow([]byte(new(Encoder).CSVHead()), &reader.Entry{Message: &message.Message{Key: body, Body: []byte(body)}, From: source})
		rows, err := csv.NewReader(strings.NewReader(string(row))).ReadAll()
		if err != nil || rows[1][6] != want || rows[1][9] != want {
			t.Errorf("%q: got %q, %v", body, rows, err)
		}
	}
}
