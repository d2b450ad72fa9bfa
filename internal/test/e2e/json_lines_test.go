package e2e

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// publishLines runs publish --json-lines with more arguments, which must succeed.
func (s shell) publishLines(args, input string) string {
	s.Helper()
	return s.feed(input, strings.Fields("publish --json-lines "+args)...)
}

var whereStored = regexp.MustCompile(`"(offset|position|id|time)":[^,]*,`)

// expectMessages checks what consume --json writes, apart from where and when each message was stored.
func (s shell) expectMessages(name, want string) {
	s.Helper()
	if got := whereStored.ReplaceAllString(s.run("consume --json --from first "+name), ""); got != want {
		s.Errorf("%s has\n%swant\n%s", name, got, want)
	}
}

func TestJSONLinesKeepEachMessagesKeyAndHeaders(t *testing.T) {
	s := newShell(t)
	s.serve("")
	for _, create := range []string{"stream create a", "queue create b", "stream create c", "stream create routed", "bind amq.topic routed --key eu.#"} {
		s.run(create)
	}
	summary := s.publishLines("a --json --header site=7 --header unit=F --ttl 1h", `
		{"key":"hall.temp","headers":{"unit":"C","n":2,"big":3},"header-types":"Sbl","body":{"t": 21.5},"dedup":"r1"}
		{"key":"again","body":"a repeat","dedup":"r1"}
		{"key":"later","body":"delayed","delay":"1h"}
		{"body_base64":"/wA=","properties":{"content-type":"x/y","ttl":60000},"priority":0,"key":null}`)
	if !strings.Contains(summary, `"published":4,"duplicates":1`) {
		t.Errorf("the summary is %s", summary)
	}
	want := `{"key":"hall.temp","ttl":"1h","headers":{"unit":"C","n":2,"big":3,"site":"7"},"header-types":"SblS","body":"{\"t\": 21.5}"}
{"key":"a","content-type":"x/y","ttl":"1m","priority":0,"headers":{"site":"7","unit":"F"},"body_base64":"/wA="}
`
	s.expectMessages("a", want)
	s.publishLines("b", s.run("consume a --from first --json"))
	s.publishLines("c", s.run("consume b --json"))
	s.publishLines("c", s.warns("left out 1 delayed message", "export", "--stream", "a"))
	s.expectMessages("c", want+want)

	s.publishLines("eu.default --exchange amq.topic", `{"key":"eu.fr","body":1}`+"\n"+`{"body":2}`)
	s.publishLines("b", s.run("consume routed --from first --json")) // a line's exchange does not route it again
	s.publishLines("b --key flag", `{"body":3}`)
	s.expectMessages("b", `{"key":"eu.fr","body":"1"}`+"\n"+`{"key":"eu.default","body":"2"}`+"\n"+`{"key":"flag","body":"3"}`+"\n")

	if r := s.try(strings.Repeat(`{"time":"noon","body":1}`+"\n", 2), "publish", "b", "--json-lines"); r.code != 0 || strings.Count(r.err, "ignoring time") != 1 {
		t.Errorf("a time that cannot be kept gave exit %d with %q", r.code, r.err)
	}
	s.refuses("publish b body --json-lines", 2, "takes no BODY")
	s.refuses("publish b body --key k --exchange amq.topic", 2, "the name is the key")
}

func TestABadJSONLineIsNamedAndOnlyTheLinesBeforeItAreStored(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	s.serve("--max-message-bytes 1000")
	for line, cause := range map[string]string{
		`{"body":1`:                   "not JSON",
		`21.5`:                        "not a JSON object",
		`{"temp":21.5}`:               `"temp" is not part of a message`,
		`{"key":"k"}`:                 `no "body"`,
		`{"body":1,"seq":9}`:          `"seq" is not part`,
		`{"body":1,"key":1,"key":2}`:  "twice",
		`{"body":1,"headers":[]}`:     "must be an object",
		`{"body_base64":"?"}`:         "base64",
		`{"body":1,"ttl":"soon"}`:     "not a duration",
		`{"body":1,"key":"LONG"}`:     "key",
		`{"body":"LONGLONGLONGLONG"}`: "larger than the limit",
	} {
		input := `{"key":"k","body":"before"}` + "\r\n\r\n" + strings.ReplaceAll(line, "LONG", strings.Repeat("x", 300)) + "\r\n" + `{"key":"k","body":"after"}`
		r := s.try(input, "publish", "q", "--json-lines")
		if r.code != 1 || !strings.HasPrefix(r.err, "coney: line 3: ") || !strings.Contains(r.err, cause) || !strings.Contains(r.err, "before it are stored") {
			t.Errorf("%s gave exit %d with %q, want %q", line, r.code, r.err, cause)
		}
		s.expect("consume q", "before\n")
	}
}

func TestJSONLinesNeedOnlyTheRightToWrite(t *testing.T) {
	s := newShell(t)
	s.run("stream create temps")
	s.run("queue create other")
	s.run("user add sensor --no-password --write ^temps$")
	token := strings.TrimSpace(s.run("token create sensor"))
	sensor := s.with("CONEY_URL=coney://"+s.serve("--line 127.0.0.1:0").addresses["line"], "CONEY_PASSWORD="+token)
	sensor.publishLines("temps", `{"key":"other","body":1}`)
	if r := sensor.try(`{"key":"temps","body":2}`, "publish", "other", "--json-lines"); r.code != 1 || !strings.Contains(r.err, "line 1: ") {
		t.Errorf("a key let the user write elsewhere: exit %d with %q", r.code, r.err)
	}
	s.expectMessages("temps", `{"key":"other","body":"1"}`+"\n")
	s.expectMessages("other", "")
}

func TestJSONLinesArriveAtOnceAndSurviveAChangeOfHolder(t *testing.T) {
	s := newShell(t)
	s.run("stream create x")
	server := s.serve("")
	consumer, publisher := s.start("consume x --follow --from first"), s.start("publish x --json-lines")
	for _, end := range []string{"\n", "\r", "\r\n"} {
		s.send(publisher.in, `{"body":"alone"}`+end)
		s.expectLine(consumer.out, "alone")
	}
	const count = 5000
	var input strings.Builder
	for n := range count {
		fmt.Fprintf(&input, `{"key":"k%d","body":"%[1]d"}`+"\n", n)
	}
	go func() { _, _ = io.WriteString(publisher.in, input.String()) }()
	for n := range count {
		s.expectLine(consumer.out, fmt.Sprint(n))
		if n == 0 {
			s.kill(server)
		}
	}
	brokertest.Must(t, publisher.in.Close())
	s.wait(publisher)
	s.expectMessages("x", strings.Repeat(`{"key":"x","body":"alone"}`+"\n", 3)+input.String())
}

func TestPublishSaysWhenACrashHasLostConfirmedLines(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	server := s.serve("--sync 1h")
	publisher, consumer := s.start("publish q"), s.start("consume q --follow --count 1")
	s.send(publisher.in, "1\n")
	s.expectLine(consumer.out, "1")
	s.wait(consumer)
	s.stop(server, os.Interrupt) // commits the first line

	server = s.serve("--sync 1h")
	consumer = s.start("consume q --follow --count 2")
	s.send(publisher.in, "2\n")
	s.expectLine(consumer.out, "2")
	s.send(publisher.in, "3\n")
	s.expectLine(consumer.out, "3")
	s.wait(consumer)
	s.kill(server)
	s.send(publisher.in, "4\n")
	if got := s.readLine(publisher.log); !strings.Contains(got, "the broker has lost some of the") || strings.Contains(got, "are stored") {
		t.Error(got)
	}
}
