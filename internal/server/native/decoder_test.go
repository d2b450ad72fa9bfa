package native

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
)

// parseAll reads input as a connection does, and returns each frame's verb, or "refused".
func parseAll(t *testing.T, input []byte, json bool) (verbs []string) {
	t.Helper()
	d := decoder{input: conn.NewReader(bytes.NewReader(input)), maxBody: 64, json: json}
	for f := new(proto.Frame); ; {
		err := d.next(f)
		if err == nil {
			verbs = append(verbs, f.Verb)
			if len(f.Body) > d.maxBody {
				t.Fatalf("a body of %d bytes was accepted", len(f.Body))
			}
			if run, err := parseCommand(f, json); (run == nil) == (err == nil) {
				t.Fatalf("%+v gave neither or both of an action and an error", f)
			}
			continue
		}
		refused, ok := errors.AsType[refusal](err)
		if ok {
			verbs = append(verbs, "refused")
		}
		if !ok || refused.fatal {
			return verbs
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add([]byte("QUEUE q max-length=1 message-ttl=5s\r\nPUBLISH \"a b\" header.x=1 header-types=l {2}\nhi\nCONSUME s from=2026-01-01\n"))
	f.Add([]byte("publish q headers=\"{\\\"a\\\":[1]}\" ttl=1s :x\nBIND a b header.k=v\nGET / HTTP/1.1\n"))
	f.Add([]byte("push 0 =0 :\n"))
	f.Fuzz(func(t *testing.T, input []byte) { parseAll(t, input, false) })
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"ref":[1],"op":"publish","name":"q","headers":{"a":{"b":[1.5]}},"header-types":"FAd","body_base64":"AA=="}` + "\n"))
	f.Add([]byte(`{"op":"consume","name":"s","filter":["a"],"claim":5,"from":"10m"}` + "\n"))
	f.Fuzz(func(t *testing.T, input []byte) { parseAll(t, input, true) })
}

func FuzzLinesRoundTrip(f *testing.F) {
	f.Add("name", "option", "value", []byte("body"))
	f.Add(":", "{1}", "{1}", []byte("\r"))
	f.Add("a=\"", "", " :", []byte{})
	f.Fuzz(func(t *testing.T, word, name, value string, body []byte) {
		line := proto.AppendBody(proto.Request{Verb: "VERB", Args: []string{word}, Options: []option.Pair{{Name: name, Text: value}}}.AppendHead(nil), body)
		var got proto.Frame
		err := (&decoder{input: conn.NewReader(bytes.NewReader(line)), maxBody: len(body)}).next(&got)
		if err != nil || !slices.Equal(got.Words, []string{word}) || !slices.Equal(got.Options, []option.Pair{{Name: name, Text: value}}) || !bytes.Equal(got.Body, body) {
			t.Fatalf("%q was read as %+v, %v", line, got, err)
		}
	})
}

func TestAnOverlongCommandIsSkipped(t *testing.T) {
	long := strings.Repeat("x", 3*proto.MaxHeadBytes)
	for input, want := range map[string]string{
		"PUBLISH q :" + long + "\nPING\n":                                      "refused PING",
		"PUBLISH q {70}\n" + strings.Repeat("PURGE q\n", 8) + "PURGE \nPING\n": "refused PING",
		"PUBLISH " + long + " {8}\nPURGE q\n\n":                                "refused",
		`{"op":"publish","body":"` + long + "\"}\n" + `{"op":"ping"}` + "\n":   "refused ping",
	} {
		if got := strings.Join(parseAll(t, []byte(input), input[0] == '{'), " "); got != want {
			t.Errorf("%.30q gave %s, want %s", input, got, want)
		}
	}
}
