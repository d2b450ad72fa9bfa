package resp_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/jmoiron/sqlx"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/stream"
)

// query reads one column from a file that no broker has open.
func query(t *testing.T, path, sql string) (column []string) {
	t.Helper()
	db, err := sqlx.Open("sqlite", path)
	brokertest.Must(t, err)
	defer func() { brokertest.Must(t, db.Close()) }()
	brokertest.Must(t, db.Select(&column, sql))
	return column
}

func texts(v value) []string {
	all := make([]string, len(v.items))
	for i, item := range v.items {
		all[i] = item.String()
	}
	return all
}

func sameElements(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("element %d is %.40s, want %.40s", i, got[i], want[i])
		}
	}
	equal(t, len(got), len(want))
}

var padding = strings.Repeat(".", 400)

// listModel makes random changes to the list l, and knows what that must then hold.
type listModel struct {
	*rand.Rand
	items []string
	made  int
}

func (m *listModel) change() string {
	m.made++
	item, at := fmt.Sprint(m.made, padding), m.IntN(len(m.items))
	switch old := m.items[at]; m.IntN(8) {
	case 0:
		m.items = slices.Insert(m.items, 0, item)
		return "LPUSH l " + item
	case 1:
		m.items = append(m.items, item)
		return "RPUSH l " + item
	case 2:
		m.items = m.items[2:]
		return "LPOP l 2"
	case 3:
		m.items = m.items[:len(m.items)-2]
		return "RPOP l 2"
	case 4:
		m.items[at] = item
		return fmt.Sprint("LSET l ", at, " ", item)
	case 5:
		m.items = slices.Delete(m.items, at, at+1)
		return "LREM l -1 " + old
	default:
		m.items = slices.Insert(m.items, at, item)
		return "LINSERT l BEFORE " + old + " " + item
	}
}

func TestALongRangeOfAListShowsOneMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		p, m := servePipes(t, path), &listModel{Rand: rand.New(rand.NewPCG(2, 2))}
		c, slow := p.dial(), p.dial()
		c.fill(6000, func(i int) string {
			item := fmt.Sprint("first", i, padding)
			if i%2 == 0 {
				m.items = append(m.items, item)
				return "RPUSH l " + item
			}
			m.items = slices.Insert(m.items, 0, item)
			return "LPUSH l " + item
		})
		want := slices.Clone(m.items)
		slow.send("LRANGE l 0 -1", "PING")
		synctest.Wait()
		if held := unsent(c, "lrange"); held > 1<<20 {
			t.Fatalf("%d bytes of the reply are in memory", held)
		}
		c.fill(400, func(int) string { return m.change() }) // enough for runs to be joined
		c.check("LTRIM l 1100 -1101", "+OK")
		m.items = m.items[1100 : len(m.items)-1100]
		sameElements(t, texts(slow.read()), want)
		slow.expect("+PONG")

		synctest.Wait()
		brokertest.Must(t, p.Close())
		sameElements(t, query(t, path, "SELECT body FROM list_items WHERE list = 'l' ORDER BY position"), m.items)
		equal(t, query(t, path, "SELECT count(*) FROM list_item UNION SELECT length FROM lists UNION SELECT max(position) + 1 FROM list_items"),
			[]string{fmt.Sprint(len(m.items))})
		c = servePipes(t, path).dial()
		c.check("MULTI", "+OK", "LRANGE l 0 -1", "+QUEUED", "DEL l", "+QUEUED")
		replies := c.do("EXEC").items
		sameElements(t, texts(replies[0]), m.items)
		equal(t, replies[1].String(), ":1")
	})
}

// unsent returns how much output waits for the client that last ran a command.
func unsent(c *client, command string) (bytes int) {
	for line := range strings.Lines(c.do("CLIENT LIST").text) {
		if _, rest, _ := strings.Cut(line, " omem="); strings.Contains(rest, " cmd="+command+" ") {
			_, err := fmt.Sscan(rest, &bytes)
			brokertest.Must(c.tb, err)
			return bytes
		}
	}
	c.tb.Fatalf("no client ran %s", command)
	return 0
}

func TestRemovingManyScatteredItemsKeepsTheOrder(t *testing.T) {
	s := start(t)
	c := s.dial()
	var want []string
	c.fill(1000, func(i int) string {
		want = append(slices.Insert(want, 0, fmt.Sprint(-i)), fmt.Sprint(i))
		return fmt.Sprint("RPUSH l x ", i)
	})
	c.fill(1000, func(i int) string { return fmt.Sprint("LPUSH l x ", -i) })
	c.check("LREM l 0 x", ":2000")
	s.restart()
	sameElements(t, texts(s.dial().do("LRANGE l 0 -1")), want)
}

func TestLongRangesOfAStreamShowOneMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		brokertest.Must(t, p.DeclareStream(t.Context(), "s", stream.Options{SegmentBytes: 300_000}))
		c := p.dial()
		var all []string
		c.fill(6000, func(i int) string {
			if i%7 != 0 || i > 4000 {
				all = append(all, fmt.Sprintf("[%d-0 [f %s]]", i, padding))
			}
			return fmt.Sprint("XADD s ", i, " f ", padding)
		})
		c.fill(4000/7, func(i int) string { return fmt.Sprint("XDEL s ", 7*i) })
		reversed := slices.Clone(all)
		slices.Reverse(reversed)
		wants := map[string][]string{
			"XRANGE s - +": all, "XRANGE s 3 + COUNT 3000": all[2:3002], "XRANGE s - + COUNT 5000": all[:5000],
			"XREVRANGE s + 2": reversed[:len(all)-1], "XREVRANGE s 5999 - COUNT 4000": reversed[1:4001], "XREVRANGE s + - COUNT 1500": reversed[:1500],
		}
		readers, twice := map[string]*client{}, p.dial()
		for command := range wants {
			readers[command] = p.dial()
			readers[command].send(command)
		}
		twice.send("XREAD STREAMS s none s 0 0 1")
		synctest.Wait()
		c.check("XDEL s 3000 5000", ":2", "XADD s MAXLEN 3000 7000 f v", "7000-0", "RENAME s t", "+OK", "DEL t", ":1")
		for command, want := range wants {
			sameElements(t, texts(readers[command].read()), want)
		}
		streams := twice.read().items
		sameElements(t, texts(streams[0].items[1]), all)
		sameElements(t, texts(streams[1].items[1]), all[1:])
	})
}

func TestDeletingEntriesOneByOneLeavesNoEmptySegments(t *testing.T) {
	s := start(t)
	brokertest.Must(t, s.DeclareStream(t.Context(), "s", stream.Options{SegmentBytes: 10}))
	c := s.dial()
	c.fill(100, func(i int) string { return fmt.Sprint("XADD s ", i, " body 12345") })
	c.fill(97, func(i int) string { return fmt.Sprint("XDEL s ", 98-i) })
	s.restart()
	info, err := s.Stream(t.Context(), "s")
	brokertest.Must(t, err)
	equal(t, []int64{info.Segments, info.Length}, []int64{2, 3})
	s.dial().check("XRANGE s - + COUNT 1", "[[98-0 [body 12345]]]")
}

func TestASlowReaderIsDisconnectedWhenTooMuchOfItsReplyIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		c, slow := p.dial(), p.dial()
		for range 9 {
			c.write(encode([]string{"RPUSH", "l", strings.Repeat("x", 10<<20)}))
			c.read()
		}
		slow.send("LRANGE l 0 -1")
		synctest.Wait()
		c.check("DEL l", ":1")
		if _, err := readValue(slow.r); err != io.EOF { //nolint:errorlint // It is never wrapped.
			t.Fatalf("got %v, want the reply cut short", err)
		}
	})
}

func TestADamagedItemIsSkipped(t *testing.T) {
	s := start(t)
	s.dial().check("RPUSH l a b c d", ":4")
	brokertest.Must(t, s.Close())
	equal(t, len(query(t, s.path, "UPDATE list_item SET body = x'21' WHERE body IN (x'61', x'63') RETURNING key")), 2)
	s.open()
	s.dial().check("LRANGE l 0 -1", "[b d]", "LINDEX l 0", "_$", "LPOP l", "b", "LMOVE l m LEFT LEFT", "d", "KEYS *", "[m]")
}

func BenchmarkPipelines(b *testing.B) {
	body := strings.Repeat("x", 128)
	for name, commands := range map[string][]string{
		"XADD":         {"XADD s * body " + body},
		"XADD fields":  {"XADD s * id 17 text " + body},
		"XADD MAXLEN":  {"XADD s MAXLEN ~ 1000 * body " + body},
		"LPUSH":        {"LPUSH l " + body},
		"LPUSH BLMPOP": {"LPUSH l " + body, "BLMPOP 0 1 l RIGHT"},
	} {
		b.Run(name, func(b *testing.B) {
			c := start(b).dial()
			b.ReportAllocs()
			for b.Loop() {
				for _, command := range commands {
					c.fill(250, func(int) string { return command })
				}
			}
		})
	}
}

// No id follows the greatest id, so a read that has just ended there must not be used as a hint for the next range.
func TestRangesAtTheGreatestID(t *testing.T) {
	const greatest = "18446744073709551615-18446744073709551615"
	const entry = "[[" + greatest + " [a b]]]"
	s := start(t)
	s.dial().check("XADD v "+greatest+" a b", greatest)
	for range 2 {
		s.dial().check(
			"XRANGE v - +", entry,
			"XRANGE v "+greatest+" "+greatest, entry,
			"XRANGE v - ("+greatest, "[]",
			"XREVRANGE v + "+greatest, entry,
			"XREAD STREAMS v 18446744073709551615-18446744073709551614", "[[v "+entry+"]]",
			"XTRIM v MINID "+greatest, ":0",
		)
		s.restart()
	}
	s.dial().check("XRANGE v - +", entry, "XDEL v "+greatest, ":1")
}
