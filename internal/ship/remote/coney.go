package remote

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/message"
)

// Coney is a link in the line protocol. It numbers its messages, so that none is stored after one
// that was refused, and so that what Send did not confirm can be sent again after Attach.
type Coney struct {
	// Yielding says that the broker is leaving its file to a server or an app.
	Yielding bool
	// Durable keeps a queue from getting transient messages, for a broker that stops when the link ends.
	Durable bool
	// Duplicates counts the confirmed items that the broker had already.
	Duplicates int64

	conn     *watched
	decoder  native.Decoder
	frame    native.Frame
	requests []byte
	user     string
	streams  map[string]bool // by the names that Ensure has seen
	leaving  bool
	producer string
	seq      int64 // of the last confirmed
	unrouted int64
}

// longestAnswer bounds a line from the far side, which sends no messages.
const longestAnswer = 1 << 20

// Attach makes the link go on over a connection to a file's holder, which needs no login.
func (c *Coney) Attach(socket net.Conn) { c.attach(watch(socket, 0)) }

func (c *Coney) attach(socket *watched) {
	if c.producer == "" {
		c.producer, c.streams = rand.Text()[:20], map[string]bool{}
	}
	c.conn, c.decoder, c.leaving, c.Yielding = socket, native.Decoder{Reader: conn.NewReader(socket)}, false, false
}

func openConey(socket *watched, u *url.URL) (*Coney, error) {
	c := &Coney{user: u.User.Username()}
	c.attach(socket)
	if err := c.Call(nil, "HELLO"); err != nil {
		return nil, err
	}
	if password, _ := u.User.Password(); u.User != nil {
		if err := c.Call(nil, "AUTH", c.user, password); err != nil {
			return nil, err
		}
	}
	if vhost := strings.TrimPrefix(u.Path, "/"); vhost != "" {
		return c, c.Call(nil, "VHOST", vhost)
	}
	return c, nil
}

// Call runs one command, and gives item each item of its answer.
func (c *Coney) Call(item func(*native.Frame), verb string, words ...string) error {
	request := []byte(verb)
	for _, word := range words {
		request = native.AppendWord(request, word)
	}
	var refused error
	err := c.conn.exchange(append(request, '\n'), func() error {
		if refused = c.answer(item); errors.Is(refused, ErrLost) {
			return refused
		}
		return nil
	})
	if err != nil {
		return err
	}
	return refused
}

// answer reads up to the end of one command's answer.
func (c *Coney) answer(item func(*native.Frame)) error {
	for r := c.decoder.Reader; ; {
		if start, err := r.Peek(len("OK\n")); err != nil {
			return c.conn.lost(err)
		} else if string(start) == "ERR" { // its text is not words
			line, err := r.ReadLine(longestAnswer)
			if err != nil {
				return c.conn.lost(err)
			}
			code, text, _ := strings.Cut(strings.TrimPrefix(string(line), "ERR "), " ")
			return c.refusal(code, text)
		} else if !slices.Contains([]string{"OK\n", "OK ", "ITE", "NOT"}, string(start)) {
			return fmt.Errorf("%w: the far side does not speak coney's line protocol", ErrLost)
		}
		if err := c.decoder.Next(&c.frame); err != nil {
			return c.conn.lost(err)
		}
		switch f := &c.frame; {
		case f.Verb == "OK":
			return nil
		case f.Verb == "ITEM" && item != nil:
			item(f)
		case f.Verb == "NOTICE" && len(f.Words) > 0 && f.Words[0] == "shutdown":
			c.leaving, c.Yielding = true, f.Option("yielding") != ""
		case f.Verb == "NOTICE" && len(f.Words) > 0 && f.Words[0] == "closed":
			return c.refusal(f.Option("code"), f.Option("message"))
		}
	}
}

func (c *Coney) refusal(code, text string) error {
	err := fault.FromCode(code, text)
	if c.leaving && errors.Is(err, message.ErrClosed) {
		return errLeaving
	}
	return err
}

var errLeaving = fmt.Errorf("%w: the broker is shutting down", ErrLost)

// Enter moves to a vhost, which it creates if need be.
func (c *Coney) Enter(vhost string) error {
	if err := c.Call(nil, "CREATE-VHOST", vhost); err != nil {
		return err
	}
	return c.Call(nil, "VHOST", vhost)
}

// Ensure implements Link.
func (c *Coney) Ensure(name, kind string) error {
	verb := strings.ToUpper(kind)
	err := c.Call(nil, "SHOW-"+verb, name)
	if errors.Is(err, message.ErrNotFound) {
		err = c.Call(nil, verb, name)
	}
	c.streams[name] = (kind == "stream") == (err == nil)
	if errors.Is(err, message.ErrWrongType) || errors.Is(err, message.ErrConflict) {
		return nil
	}
	return err
}

func (c *Coney) appendItem(b []byte, item *Item, seq int64) []byte {
	m := item.Message
	if c.user != "" && m.UserID != "" && m.UserID != c.user { // it would be refused
		m = new(*m)
		m.UserID = ""
	}
	if c.Durable && m.Transient && (item.Route || !c.streams[item.To]) {
		m = new(*m)
		m.Transient = false
	}
	b = native.AppendPut(b, item.To, item.Route, item.Origin, m)
	if seq > 0 {
		b = strconv.AppendInt(append(append(append(b, " producer="...), c.producer...), " seq="...), seq, 10)
	}
	return append(append(native.AppendBodyMark(b, m.Body), m.Body...), '\n')
}

func (c *Coney) count(receipt *native.Frame) {
	if receipt.Option("duplicate") != "" {
		c.Duplicates++
	} else if receipt.Option("routed") != "" {
		c.unrouted++
	}
}

// Send implements Link.
func (c *Coney) Send(items []Item) (confirmed int, err error) {
	if c.leaving {
		return 0, errLeaving
	}
	c.requests = c.requests[:0]
	for i := range items {
		c.requests = c.appendItem(c.requests, &items[i], c.seq+int64(i)+1)
	}
	err = c.conn.exchange(c.requests, func() error {
		for ; confirmed < len(items); confirmed++ {
			if err := c.answer(nil); err != nil {
				return err
			}
			c.count(&c.frame)
		}
		return nil
	})
	c.seq += int64(confirmed)
	return confirmed, err
}

// SendAtomically stores all the items or none. They need origins, if they may be sent again.
func (c *Coney) SendAtomically(items []Item) error {
	if c.leaving {
		return errLeaving
	}
	c.requests = append(c.requests[:0], "BEGIN\n"...)
	for i := range items {
		c.requests = c.appendItem(c.requests, &items[i], 0)
	}
	c.requests = append(c.requests, "COMMIT\n"...)
	return c.conn.exchange(c.requests, func() (err error) {
		for answers := len(items) + 2; answers > 0 && err == nil; answers-- {
			err = c.answer(nil)
		}
		return err
	})
}

// Unrouted implements Link.
func (c *Coney) Unrouted() int64 { return c.unrouted }

// Ping implements Link.
func (c *Coney) Ping() error { return c.Call(nil, "PING") }

// Close implements Link.
func (c *Coney) Close() error { return c.conn.Close() }
