package remote

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/server/conn"
)

// HasLink reports whether the broker knows the verb LINK, which StartPush and PullConey need.
func (c *Coney) HasLink() bool { return c.client.LinkVersion > 0 }

// linkEnd is a connection after LINK. It owns one goroutine, which reads the broker's records.
type linkEnd struct {
	socket  *watchedConn
	timeout time.Duration
	decoder *linkwire.Decoder

	writing sync.Mutex
	writer  *linkwire.Writer

	ended chan struct{} // closed when the goroutine has ended, after it sets err
	err   error
}

// startLink sends LINK. Afterwards c.client.Frame is the reply.
func (c *Coney) startLink(name string, options []option.Pair, maxBody int) (*linkEnd, error) {
	timeout := c.conn.options.Timeout
	request := proto.Request{Verb: "LINK", Args: []string{name}, Options: options}
	request = request.With("version", strconv.Itoa(linkwire.Version)).With("timeout", option.FormatDuration(timeout))
	done := c.conn.expect()
	err := c.client.Call(request, nil)
	done()
	if err != nil {
		return nil, c.conn.explain(err)
	}
	conn.StopKeepAlive(c.conn.Conn)
	l := &linkEnd{socket: c.conn, timeout: timeout, writer: linkwire.NewWriter(c.conn.Conn), ended: make(chan struct{})}
	l.decoder = linkwire.NewDecoder(conn.NewReader(timedReader{c.client.Input(), l}), maxBody)
	return l, nil
}

// timedReader fails if the broker sends nothing for the link's timeout. A broker that is alive sends heartbeats, however
// long a message takes to reach it.
type timedReader struct {
	input io.Reader
	link  *linkEnd
}

func (r timedReader) Read(b []byte) (int, error) {
	_ = r.link.socket.SetReadDeadline(time.Now().Add(r.link.timeout)) // if this fails, so does the read
	n, err := r.input.Read(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("%w: no answer for %v", ErrLost, r.link.timeout)
	} else if err != nil {
		err = r.link.socket.lost(err)
	}
	return n, err
}

// read starts the goroutine, which passes each record to take until either fails.
func (l *linkEnd) read(take func(*linkwire.Record) error) {
	go func() {
		defer close(l.ended)
		for l.err == nil {
			var record linkwire.Record
			switch record, l.err = l.decoder.Next(); record.Kind {
			case 0:
			case linkwire.Refused:
				l.err = record.Err
			case linkwire.Closed:
				l.err = fmt.Errorf("%w: the remote broker ended it: %w", ErrLost, record.Err)
			default:
				l.err = take(&record)
			}
		}
		_ = l.socket.Close() // this ends a write that is blocked
	}()
}

func unexpectedRecord(r *linkwire.Record) error {
	return fmt.Errorf("the remote broker sent a record of kind %d, which was not expected", r.Kind)
}

// write ignores an error. The reading goroutine reports a broken connection, and may know the broker's reason.
func (l *linkEnd) write(records []byte) {
	l.writing.Lock()
	defer l.writing.Unlock()
	_, _ = l.writer.Write(records)
}

// ConeyPush is a link on which messages are pushed to a coney. It does not wait for their confirms, which it reports
// through Options.Confirmed on a goroutine of its own.
type ConeyPush struct {
	// Origin is the name under which the broker knows this side. Tied says that the broker accepts no other.
	Origin string
	Tied   bool

	link    *linkEnd
	coney   *Coney
	encoder linkwire.Encoder
}

// PushOptions say where a ConeyPush sends its messages, and who sends them.
type PushOptions struct {
	// To and Route are as in an Item.
	To    string
	Route bool `opt:"route"`
	// Queue says that the messages come from a queue.
	Queue bool `opt:"queue"`
	// Host is the origin if Origin is empty and the user is tied to none.
	Origin string `opt:"origin"`
	Host   string `opt:"host"`
}

// StartPush turns the connection into a ConeyPush. Only Close may be called on c afterwards.
func (c *Coney) StartPush(options PushOptions) (*ConeyPush, error) {
	link, err := c.startLink(options.To, option.Pairs(options), 0)
	if err != nil {
		return nil, err
	}
	p := &ConeyPush{Origin: c.client.Option("origin"), Tied: c.client.Option("tied") != "", link: link, coney: c}
	p.encoder.Began = time.Now()
	link.write(p.encoder.AppendClock(nil))
	link.read(func(r *linkwire.Record) error {
		if r.Kind != linkwire.Ack {
			return unexpectedRecord(r)
		}
		c.conn.confirmed(int(min(r.Count, math.MaxInt32)))
		return nil
	})
	return p, nil
}

// Send writes items, which must have origins. waiting is how many more messages there are to send.
func (p *ConeyPush) Send(items []Item, waiting int64) {
	const largeBody = 64 << 10
	var records []byte
	for i := range items {
		item := &items[i]
		records = p.encoder.AppendHead(records, p.coney.asAccepted(item), item.Origin, item.Age, waiting+int64(len(items)-1-i))
		if len(item.Body) < largeBody {
			records = append(records, item.Body...)
			continue
		}
		p.link.write(records)
		p.link.write(item.Body)
		records = records[:0]
	}
	p.link.write(records)
}

// Heartbeat tells the broker that this side is alive, and how many messages it has to send.
func (p *ConeyPush) Heartbeat(waiting int64) {
	p.link.write(p.encoder.AppendLag(p.encoder.AppendClock(nil), waiting))
}

// Ended is closed when the link has ended, and no more confirms will be reported. Err then says why.
func (p *ConeyPush) Ended() <-chan struct{} { return p.link.ended }

// Err returns why the link has ended. Unless that is an ErrLost, the first unconfirmed message was refused.
func (p *ConeyPush) Err() error { return p.link.err }
