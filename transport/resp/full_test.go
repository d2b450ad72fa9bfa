package resp_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// fillUp runs a command for each number from 1 on until the disk is full, and returns how many succeeded.
func (c *client) fillUp(command func(i int) string) (n int) {
	c.tb.Helper()
	for refused := false; !refused; {
		var commands []string
		for i := range 100 {
			commands = append(commands, command(n+1+i))
		}
		c.send(commands...)
		for range commands {
			v := c.read()
			refused = refused || v.kind == '-'
			if !refused {
				n++
			} else if v.kind == '-' && !strings.HasPrefix(v.text, "OOM") {
				c.tb.Fatal(v)
			}
		}
	}
	return n
}

// Each of these commands deletes far more pages than the WAL has room for on this disk.
func TestCommandsThatFreeRoomWorkOnAFullDisk(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has no concurrency that other tests lack")
	}
	big := strings.Repeat("x", 2500)
	push := func(i int) string { return "RPUSH l " + []string{big, "y" + big}[i%2] }
	add := func(i int) string { return fmt.Sprint("XADD s ", i, " body ", big) }
	everyOther := func(n int) (ids string) {
		for i := range n / 2 {
			ids += fmt.Sprint(" ", 2*(i*7919%(n/2))+1)
		}
		return ids
	}
	for name, test := range map[string]struct {
		fill func(i int) string
		free func(n int) []string
	}{
		"LREM":  {push, func(int) []string { return []string{"LREM l 0 " + big} }},
		"LPOP":  {push, func(int) []string { return []string{"LPOP l 1000", "RPOP l 1000", "LPOP l 1500"} }},
		"LTRIM": {push, func(int) []string { return []string{"LTRIM l 1000 -1000"} }},
		"MULTI": {push, func(int) []string {
			return append(append([]string{"MULTI"}, strings.Split(strings.Repeat(",LPOP l,RPOP l", 1000), ",")[1:]...), "EXEC")
		}},
		"XDEL":  {add, func(n int) []string { return []string{"XDEL s" + everyOther(n)} }},
		"XTRIM": {add, func(int) []string { return []string{"XTRIM s MAXLEN 100"} }},
		"XACKDEL": {add, func(n int) []string {
			return []string{"XGROUP CREATE s g 0", "XREADGROUP GROUP g m STREAMS s >", fmt.Sprint("XACKDEL s g IDS ", n, numbers(1, n))}
		}},
		"XTRIM DELREF": {add, func(int) []string {
			return []string{"XGROUP CREATE s g 0", "XREADGROUP GROUP g m STREAMS s >", "XTRIM s MAXLEN 0 DELREF"}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := &server{tb: t, path: filepath.Join(brokertest.SmallDisk(t), "coney.db")}
			s.open()
			c := s.dial()
			n := c.fillUp(test.fill)
			commands := test.free(n)
			c.fill(len(commands), func(i int) string { return commands[i-1] })
			s.restart() // the restart deletes the remaining garbage
			c = s.dial()
			for c.do("RPUSH other "+big).kind == '-' {
				n--
				if n == 0 {
					t.Fatal("no room was freed")
				}
			}
		})
	}
}

func TestPendingEntriesStopGrowingBeforeTheyFillTheDisk(t *testing.T) {
	s := &server{tb: t, path: filepath.Join(brokertest.SmallDisk(t), "coney.db")}
	s.open()
	c := s.dial()
	c.check("XGROUP CREATE s g 0 MKSTREAM", "+OK")
	c.fill(150, func(i int) string { return fmt.Sprint("XGROUP CREATE s g", i, " 0") })
	const entries = 5000
	c.fill(entries, func(i int) string { return fmt.Sprint("XADD s ", 1_000_000_000_000+i, " body x") })
	c.fillUp(func(int) string { return "RPUSH l " + strings.Repeat("x", 2500) })
	for i := 1; ; i++ {
		read := fmt.Sprint("XREADGROUP GROUP g", i, " m STREAMS s >")
		got := len(c.do(read).items[0].items[1].items)
		if got < entries {
			c.check(read, "-OOM there is no room for more pending entries…", fmt.Sprint("XGROUP DELCONSUMER s g", i, " m"), fmt.Sprint(":", got))
			break
		}
	}
	c.check("XREADGROUP GROUP g m COUNT 1 STREAMS s >", "[[s [[1000000000001-0 [body x]]]]]", "XGROUP DESTROY s g1", ":1", "DEL l", ":1")
}
