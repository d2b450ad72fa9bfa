package resp_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

// XCLAIM with TIME 0 makes an entry look as old as a released one, though a member still holds it.
func TestAReleasedEntryIsFoundBehindHeldOnesOfTheSameAge(t *testing.T) {
	const held = 300
	s := start(t)
	c := s.dial()
	c.fill(held+1, func(i int) string { return fmt.Sprintf("XADD s %d body x", i) })
	c.check("XGROUP CREATE s g 0", "+OK", "XREADGROUP GROUP g a STREAMS s >", "[[s …")
	c.fill(held, func(i int) string { return fmt.Sprintf("XCLAIM s g a 0 %d TIME 0 JUSTID", i) })
	c.check(fmt.Sprintf("XNACK s g FAIL IDS 1 %d", held+1), ":1", "XADD s 1000 body new", "1000-0")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var got []message.ID
	for d, err := range s.Consume(ctx, "s", broker.ConsumeOptions{Group: "g", Consumer: "b", Count: 2}) {
		brokertest.Must(t, err)
		got = append(got, d.ID)
	}
	equal(t, got, []message.ID{{Ms: held + 1}, {Ms: 1000}})
	c.check("XPENDING s g", "[:302 1-0 1000-0 [[a 300] [b 2]]]")
}
