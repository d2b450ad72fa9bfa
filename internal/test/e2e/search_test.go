package e2e

import (
	"strings"
	"testing"

	"github.com/coney/coney/internal/jsonx"
)

// browsed returns the bodies that coney browse shows, separated by spaces.
func (s shell) browsed(arguments string) string {
	s.Helper()
	var bodies []string
	for line := range strings.Lines(s.run("browse --json " + arguments)) {
		bodies = append(bodies, jsonx.Raw(line).Get("body").Text())
	}
	return strings.Join(bodies, " ")
}

func TestBrowseSearchesThroughEmptyPages(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.feed("first-fault\n"+numbers(0, 101_000)+"last-FAULT\n", "publish", "s")
	s.run("queue create q")
	s.feed(numbers(0, 1000), "publish", "q")
	for arguments, want := range map[string]string{
		"s --text fault":                             "first-fault last-FAULT",
		"s --text fault --from 1 --count 1":          "last-FAULT",
		"s --text fault --reverse":                   "last-FAULT first-fault",
		"s --key other --key s --count 2":            "first-fault 0",
		"s --key s --key other --count 2 --reverse":  "last-FAULT 100999",
		"q --text 99 --count 11":                     "99 199 299 399 499 599 699 799 899 990 991",
		"s --reverse --from 1 --until 4 --count 100": "2 1 0",
	} {
		if got := s.browsed(arguments); got != want {
			t.Errorf("browse %s showed %q, want %q", arguments, got, want)
		}
	}
	if r := s.try("", "browse", "q", "--text", "fault"); r.code != 0 || r.out != "" || r.err != "coney: no message in \"q\" matches\n" {
		t.Errorf("a search without a match gave %+v", r)
	}

	server := s.serve("--resp 127.0.0.1:0")
	s.send(server.in, "BROWSE s text=fault from=1\n")
	s.expectLine(server.out, "OK count=0 next=100097")
	redis, replies := s.dial("tcp", server.addresses["resp"])
	s.send(redis, "RPUSH l ant bee cat wasp\r\n")
	s.expectLine(replies, ":4\r")
	if got := s.browsed("l --text A --count 2") + " " + s.browsed("l --text A --from 3"); got != "ant cat wasp" {
		t.Errorf("a search of a list showed %q", got)
	}
}

func TestASearchBoundsTheBytesOfAPage(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.feed(strings.Repeat(strings.Repeat("x", 300<<10)+"\n", 3), "publish", "s")
	server := s.serve("")
	s.send(server.in, "BROWSE s text=x\n")
	s.readLine(server.out)
	s.readLine(server.out)
	s.expectLine(server.out, "OK count=2 next=2")
}
