package resp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

func TestEveryReadCanShowOriginsThatNoFieldCanFake(t *testing.T) {
	s := start(t)
	c, blocked := s.dial(), s.dial()
	c.check("XADD s 1 x-origin fake t 20", "1-0", "XGROUP CREATE s g 0", "+OK")
	blocked.send("XREAD BLOCK 0 WITHORIGIN STREAMS s $")
	c.awaitInfo("blocked_clients:1")
	id := brokertest.PutFrom(t, s.Broker, "s", "pump-7", 41, message.Message{Body: []byte(`{"t":"21","x-origin":"fake"}`), Fields: true}).String()
	local, forwarded := "[1-0 [t 20]]", "["+id+" [t 21 x-origin pump-7 x-origin-offset 41 x-origin-time 1041]]"
	both := "[" + local + " " + forwarded + "]"
	blocked.expect("[[s [" + forwarded + "]]]")
	c.check(
		"XRANGE s - +", "[[1-0 [x-origin fake t 20]] ["+id+" [t 21 x-origin fake]]]",
		"XRANGE s - + WITHORIGIN", both,
		"XREVRANGE s + - withorigin COUNT 2", "["+forwarded+" "+local+"]",
		"XREAD WITHORIGIN STREAMS s s 0 1", "[[s "+both+"] [s ["+forwarded+"]]]",
		"XREADGROUP GROUP g c WITHORIGIN STREAMS s >", "[[s "+both+"]]",
		"XREADGROUP GROUP g c WITHORIGIN STREAMS s 0", "[[s "+both+"]]",
		"XCLAIM s g d 0 1-0 "+id+" WITHORIGIN", both,
		"XAUTOCLAIM s g e 0 0 WITHORIGIN", "[0-0 "+both+" []]",
		"XAUTOCLAIM s g e 0 0 WITHORIGIN JUSTID", "-ERR JUSTID returns no fields, so it cannot be used with WITHORIGIN",
		"COMMAND GETKEYS XREAD WITHORIGIN STREAMS s 0", "[s]",
		"XADD only 1 x-origin fake", "1-0", "XRANGE only - + WITHORIGIN", "[[1-0 []]]",
	)
	if got := c.do("XREADGROUP GROUP g f CLAIM 0 WITHORIGIN STREAMS s >").String(); !strings.Contains(got, "t 21 x-origin pump-7") || strings.Contains(got, "fake") {
		t.Errorf("a read that claims gave %s", got)
	}
}

func TestOriginsStayWithTheirEntriesAcrossPages(t *testing.T) {
	s := start(t)
	c := s.dial()
	c.check("XGROUP CREATE s g 0 MKSTREAM", "+OK")
	const count = 12
	for i := range int64(count) {
		body := fmt.Sprint(strings.Repeat(".", 100<<10), i)
		brokertest.PutFrom(t, s.Broker, "s", fmt.Sprint("gw-", i), 0, message.Message{Key: "s", Body: []byte(body)})
	}
	for _, command := range []string{"XRANGE s - + WITHORIGIN", "XREVRANGE s + - WITHORIGIN"} {
		got := c.do(command).String()
		for i := range count {
			if !strings.Contains(got, fmt.Sprintf(".%d x-origin gw-%[1]d ", i)) {
				t.Errorf("%s has no origin for entry %d", command, i)
			}
		}
	}
}
