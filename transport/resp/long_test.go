package resp_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/stream"
)

// numbers returns the numbers from first to last, each after a space.
func numbers(first, last int) string {
	var b []byte
	for n := first; n <= last; n++ {
		b = strconv.AppendInt(append(b, ' '), int64(n), 10)
	}
	return string(b)
}

// summary returns a reply, or the length of the array that it is or that some indexes lead to.
func summary(v value, path ...int) string {
	for _, i := range path {
		v = v.items[i]
	}
	if v.items != nil {
		return fmt.Sprint("*", len(v.items))
	}
	return v.String()
}

// meanwhile makes other send its commands once c's first command has started. It needs a synctest bubble.
func meanwhile(c *client, commands []string, other *client, others ...string) {
	other.send(append([]string{"BLPOP signal 0"}, others...)...)
	synctest.Wait()
	// A blocked client hands the loop all its commands together, however many bytes they are.
	c.send(append([]string{"BLPOP gate 0", "RPUSH signal x"}, commands...)...)
	synctest.Wait()
}

func (p *pipes) openGate(c, other *client) {
	p.dial().do("RPUSH gate x")
	c.expect("[gate x]")
	c.expect(":1")
	other.expect("[signal x]")
}

// preparedFile returns the file that some commands leave, so that many cases can start from a copy of it.
func preparedFile(t *testing.T, prepare func(*client)) []byte {
	t.Helper()
	path := brokertest.Path(t)
	synctest.Test(t, func(t *testing.T) { prepare(servePipes(t, path).dial()) })
	file, err := os.ReadFile(path)
	brokertest.Must(t, err)
	return file
}

func TestOthersRunDuringALongCommandAndNeverSeeItHalfDone(t *testing.T) {
	const n = 9000
	body := strings.Repeat("x", 500)
	addEntries := func(c *client) {
		c.fill(n, func(i int) string { return fmt.Sprint("XADD s ", i, " body ", body) })
		c.do("XGROUP CREATE s g 0")
	}
	list := preparedFile(t, func(c *client) { c.fill(12, func(int) string { return "RPUSH l" + strings.Repeat(" a b", 4000) }) })
	entries := preparedFile(t, addEntries)
	pending := preparedFile(t, func(c *client) {
		addEntries(c)
		c.fill(n, func(i int) string { return fmt.Sprint("XREADGROUP GROUP g m", i%2, " COUNT 1 STREAMS s >") })
	})
	for name, test := range map[string]struct {
		file           []byte
		command, reply string
		path           []int
		look, seen     string
	}{
		"LREM":        {list, "LREM l 0 a", ":48000", nil, "LLEN l", ":48000"},
		"LINSERT":     {list, "LINSERT l AFTER none x", ":-1", nil, "LLEN l", ":96000"},
		"LPOS":        {list, "LPOS l b COUNT 0", "*48000", nil, "LPOP l", "a"},
		"RPOP":        {list, "RPOP l 50000", "*50000", nil, "LLEN l", ":46000"},
		"LMPOP":       {list, "LMPOP 2 none l LEFT COUNT 50001", "*50001", []int{1}, "LINDEX l 0", "b"},
		"LPUSH":       {list, "LPUSH l" + numbers(1, 20000), ":116000", nil, "LINDEX l 0", "20000"},
		"XDEL":        {entries, "XDEL s" + numbers(2, n), ":8999", nil, "XLEN s", ":1"},
		"XREADGROUP":  {entries, "XREADGROUP GROUP g m STREAMS s >", "*9000", []int{0, 1}, "XACK s g 9000", ":1"},
		"XTRIM":       {pending, "XTRIM s MAXLEN 5 DELREF", ":8995", nil, "XLEN s", ":5"},
		"XADD MAXLEN": {pending, "XADD s DELREF MAXLEN 5 9001 f v", "9001-0", nil, "XLEN s", ":5"},
		"history":     {pending, "XREADGROUP GROUP g m0 STREAMS s 0", "*4500", []int{0, 1}, "XACK s g 9000", ":1"},
		"CLAIM":       {pending, "XREADGROUP GROUP g m2 CLAIM 0 STREAMS s >", "*9000", []int{0, 1}, "XGROUP DELCONSUMER s g m1", ":0"},
		"XACK":        {pending, "XACK s g" + numbers(1, n), ":9000", nil, "XACK s g 9000", ":0"},
		"XCLAIM":      {pending, "XCLAIM s g m2 0" + numbers(1, n), "*9000", nil, "XGROUP DELCONSUMER s g m1", ":0"},
		"XAUTOCLAIM":  {pending, "XAUTOCLAIM s g m2 0 0 COUNT 9000", "*9000", []int{1}, "XGROUP DELCONSUMER s g m1", ":0"},
		"XPENDING":    {pending, "XPENDING s g - + 9000", "*9000", nil, "XACK s g 9000", ":1"},
		"XINFO":       {pending, "XINFO STREAM s FULL COUNT 0", "*9000", []int{29, 0, 13}, "XACK s g 9000", ":1"},
		"DELCONSUMER": {pending, "XGROUP DELCONSUMER s g m0", ":4500", nil, "XACK s g 9000", ":0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := brokertest.Path(t)
				brokertest.Must(t, os.WriteFile(path, test.file, 0o600))
				p := servePipes(t, path)
				c, other := p.dial(), p.dial()
				meanwhile(c, []string{test.command, "RPUSH order long"}, other, "RPUSH order other", test.look)
				p.openGate(c, other)
				equal(t, summary(c.read(), test.path...), test.reply)
				c.expect(":2")
				other.expect(":1")
				other.expect(test.seen)
			})
		})
	}
}

func TestATransactionWaitsForALongCommandInAnotherDatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		c, other := p.dial(), p.dial()
		c.do("SELECT 1")
		c.fill(4, func(int) string { return "RPUSH l" + strings.Repeat(" a b", 4000) })
		c.do("SELECT 0")
		meanwhile(c, []string{"SELECT 1", "LREM l 0 a"}, other, "MULTI", "SELECT 1", "LLEN l", "EXEC")
		p.openGate(c, other)
		for _, want := range []string{"+OK", "+QUEUED", "+QUEUED", "[+OK :16000]"} {
			other.expect(want)
		}
	})
}

func TestALongCommandEndsCleanlyWhenItsKeyIsDeleted(t *testing.T) {
	for _, command := range []string{"LREM l 0 a", "LPOP l 30000", "XREADGROUP GROUP g m STREAMS s >", "XDEL s" + numbers(1, 8000)} {
		synctest.Test(t, func(t *testing.T) {
			path := brokertest.Path(t)
			p := servePipes(t, path)
			c, other := p.dial(), p.dial()
			c.fill(4, func(int) string { return "RPUSH l" + strings.Repeat(" a b", 4000) })
			c.fill(8000, func(i int) string { return fmt.Sprint("XADD s ", i, " f ", padding) })
			c.do("XGROUP CREATE s g 0")
			meanwhile(c, []string{command}, other, "FLUSHALL")
			p.openGate(c, other)
			other.expect("+OK")
			c.read()
			c.check("KEYS *", "[]")
			synctest.Wait()
			brokertest.Must(t, p.Close())
			equal(t, query(t, path, `SELECT count(*) FROM list_item UNION SELECT count(*) FROM entry UNION SELECT count(*) FROM group_pending
				UNION SELECT count(*) FROM group_member UNION SELECT count(*) FROM consumer_group UNION SELECT count(*) FROM list`), []string{"0"})
		})
	}
}

func TestALargePushTakesEffectAllAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		p := servePipes(t, path)
		c, other := p.dial(), p.dial()
		// The list that the push was to create appears meanwhile, so the push starts again.
		meanwhile(c, []string{"RPUSH l" + numbers(1, 20000)}, other, "LLEN l", "RPUSH l 0")
		p.openGate(c, other)
		other.expect(":0")
		other.expect(":1")
		c.expect(":20001")
		c.check("LPUSH m"+numbers(1, 9000), ":9000", "LPUSH m"+numbers(9001, 18000), ":18000", "RPUSH m 0", ":18001", "LPUSH m 18001", ":18002")
		synctest.Wait()
		brokertest.Must(t, p.Close())
		equal(t, query(t, path, "SELECT count(*) FROM list_item"), []string{"38003"})
		c = servePipes(t, path).dial()
		sameElements(t, texts(c.do("LRANGE l 0 -1")), strings.Fields(numbers(0, 20000)))
		falling := strings.Fields(numbers(0, 18001))
		slices.Reverse(falling)
		sameElements(t, texts(c.do("LRANGE m 0 -1")), falling)
	})
}

func TestRemovingManyItemsLeavesTheRestInFewRuns(t *testing.T) {
	const length = 12000
	for _, test := range []struct {
		value      string
		gap, count int
	}{
		{"x", 1, 11000}, {"x", 2, 0}, {"x", 3, -3000}, {"x", 7, -300}, {"x", 5, 2000}, {"x", 30, 0}, {padding, 2, 1000}, {padding, 4, -1000},
	} {
		t.Run(fmt.Sprintf("%d bytes every %d, count %d", len(test.value), test.gap, test.count), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := brokertest.Path(t)
				p := servePipes(t, path)
				c, slow := p.dial(), p.dial()
				items := make([]string, length)
				for i := range items {
					items[i] = test.value
					if i%test.gap != 0 {
						items[i] = fmt.Sprintf("%0*d", len(test.value), i)
					}
				}
				left := slices.Clone(items[:length/2])
				slices.Reverse(left)
				c.check("LPUSH l "+strings.Join(left, " "), ":6000", "RPUSH l "+strings.Join(items[length/2:], " "), ":12000")
				slow.send("LRANGE l 0 -1")
				synctest.Wait()
				want := without(items, test.value, test.count)
				c.check(fmt.Sprint("LREM l ", test.count, " ", test.value), fmt.Sprint(":", length-len(want)))
				sameElements(t, texts(slow.read()), items)
				sameElements(t, texts(c.do("LRANGE l 0 -1")), want)

				synctest.Wait()
				brokertest.Must(t, p.Close())
				sameElements(t, query(t, path, "SELECT body FROM list_items ORDER BY position"), want)
				equal(t, query(t, path, "SELECT count(*) FROM list_item"), []string{fmt.Sprint(len(want))})
				equal(t, query(t, path, "SELECT json_array_length(runs) <= 128 FROM list"), []string{"1"})
			})
		})
	}
}

// without returns the list that LREM should leave.
func without(items []string, value string, count int) []string {
	kept, left := slices.Clone(items), max(count, -count)
	if count < 0 {
		slices.Reverse(kept)
		defer func() { slices.Reverse(kept) }()
	}
	kept = slices.DeleteFunc(kept, func(item string) bool {
		if item != value {
			return false
		}
		left--
		return count == 0 || left >= 0
	})
	return kept
}

func TestManyBlockedClientsStayAheadOfALaterPop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		blocked := make([]*client, 300)
		for i := range blocked {
			blocked[i] = p.dial()
			blocked[i].send("BLPOP l 0")
			synctest.Wait()
		}
		c := p.dial()
		c.send("RPUSH l"+numbers(0, 5000), "LPOP l") // enough to fill the batch
		c.expect(":5001")
		c.expect("300")
		for i, b := range blocked {
			b.expect(fmt.Sprintf("[l %d]", i))
		}
	})
}

func TestALargeEntryReachesEveryBlockedReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, body := servePipes(t, brokertest.Path(t)), strings.Repeat("x", 1<<20)
		readers := make([]*client, 12)
		for i := range readers {
			readers[i] = p.dial()
			readers[i].send("XREAD BLOCK 0 STREAMS s $", "PING")
		}
		synctest.Wait()
		p.dial().check("XADD s 1 body "+body, "1-0")
		for _, r := range readers {
			r.expect("[[s [[1-0 [body " + body + "]]]]]")
			r.expect("+PONG")
		}
	})
}

func TestSlowReadersShareOneMemoryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		c, readers := p.dial(), []*client{p.dial(), p.dial(), p.dial()}
		c.fill(28, func(int) string { return "RPUSH l " + strings.Repeat("x", 1<<20) })
		for _, r := range readers {
			r.send("LRANGE l 0 -1")
			synctest.Wait()
		}
		c.check("DEL l", ":1")
		equal(t, summary(readers[0].read()), "*28")
		equal(t, summary(readers[1].read()), "*28")
		if _, err := readValue(readers[2].r); err == nil {
			t.Fatal("the third reply was held too")
		}
	})
}

func TestAStreamOfManySegmentsIsCountedAndPurged(t *testing.T) {
	s := start(t)
	brokertest.Must(t, s.DeclareStream(t.Context(), "s", stream.Options{SegmentBytes: 2}))
	c := s.dial()
	add := func(i int) string { return fmt.Sprint("XADD s ", i, " body x") }
	c.fill(6000, add)
	c.check("XDEL s 2000 3001 3002", ":3", "XTRIM s MINID 2", ":1")
	equal(t, summary(c.do("XRANGE s - +")), "*5996")
	equal(t, c.do("XRANGE s 3 + COUNT 4000").items[3999].items[0].text, "4005-0")
	equal(t, c.do("XREVRANGE s 5999 - COUNT 4000").items[3999].items[0].text, "1997-0")
	purged, err := s.PurgeStream(t.Context(), "s")
	brokertest.Must(t, err)
	equal(t, purged, int64(5996))
	c.fill(6, func(i int) string { return add(6000 + i) })
	c.check("XTRIM s MAXLEN 3", ":3")
	s.restart()
	s.dial().check("XTRIM s MAXLEN 1", ":2", "XRANGE s - +", "[[6006-0 [body x]]]")
}

func TestDestroyingAGroupOfManyMembersLeavesNoRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		p := servePipes(t, path)
		c := p.dial()
		c.check("XGROUP CREATE s g $ MKSTREAM", "+OK", "XGROUP CREATE s kept $", "+OK")
		c.fill(6000, func(i int) string {
			return fmt.Sprint("XGROUP CREATECONSUMER s ", []string{"g", "kept"}[i%1000/999], " m", i)
		})
		c.check("XGROUP DESTROY s g", ":1")
		synctest.Wait()
		brokertest.Must(t, p.Close())
		equal(t, query(t, path, "SELECT count(*) FROM group_member UNION SELECT consumers FROM consumer_groups"), []string{"6"})
	})
}

func TestAMemberThatLeavesReleasesAnyNumberOfEntries(t *testing.T) {
	const n = 20000
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		c := p.dial()
		c.fill(n, func(i int) string { return fmt.Sprint("XADD s ", i, " body x") })
		for range 2 { // the second consumer gets what the first has left
			seen := 0
			for d, err := range p.Consume(t.Context(), "s", broker.ConsumeOptions{Group: "g", From: stream.First(), Prefetch: n}) {
				brokertest.Must(t, err)
				seen++
				if d.ID.Ms != uint64(seen) {
					t.Fatalf("delivery %d is entry %v", seen, d.ID)
				}
				if seen == n {
					break
				}
			}
			synctest.Wait()
			c.check("XINFO CONSUMERS s g", "[]", "XPENDING s g", "[:20000 1-0 20000-0 []]")
		}
	})
}

func TestPatternsAreFoundByTheirLiteralPrefix(t *testing.T) {
	s := start(t)
	c, listener, long := s.dial(), s.dial(), strings.Repeat("n", 70)
	for _, pattern := range []string{"news.*", "news.e?", "news.eu", "*.eu", `new\s.eu`, "[mn]ews*", "news.us*", long + "a*", long + "b*"} {
		listener.do("PSUBSCRIBE " + pattern)
	}
	c.check("PUBLISH news.eu x", ":6", "PUBLISH news x", ":1", "PUBLISH "+long+"a x", ":1", "PUBSUB NUMPAT", ":9")
	listener.send("PUNSUBSCRIBE news.* never* " + long + "b*")
	c.awaitInfo("pubsub_patterns:7")
	c.check("PUBLISH news.eu x", ":5", "PUBLISH "+long+"a x", ":1", "PUBLISH "+long+"b x", ":0")
}

func TestXINFOCountsManyIdempotentIDs(t *testing.T) {
	c := start(t).dial()
	c.fill(3000, func(i int) string { return fmt.Sprint("XADD s IDMP p", i%70, " id", i, " * f v") })
	info := texts(c.do("XINFO STREAM s"))
	at := slices.Index(info, "pids-tracked")
	equal(t, info[at:at+4], []string{"pids-tracked", ":70", "iids-tracked", ":3000"})
}
