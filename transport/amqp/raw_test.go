package amqp_test

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

// raw is a client that sends whatever bytes a test likes. It shares no code with the package.
type raw struct {
	testing.TB
	socket net.Conn
	in     *bufio.Reader
}

const greeting = "AMQP\x00\x00\x09\x01"

func u16(n uint16) string        { return string(binary.BigEndian.AppendUint16(nil, n)) }
func u32(n uint32) string        { return string(binary.BigEndian.AppendUint32(nil, n)) }
func u64(n uint64) string        { return string(binary.BigEndian.AppendUint64(nil, n)) }
func short(s string) string      { return string([]byte{byte(len(s))}) + s }
func long(s string) string       { return u32(uint32(len(s))) + s }
func body(payload string) string { return frame(3, 1, payload) }

func frame(kind byte, channel uint16, payload string) string {
	return string([]byte{kind}) + u16(channel) + long(payload) + "\xce"
}

func method(channel, class, id uint16, fields ...string) string {
	return frame(1, channel, u16(class)+u16(id)+strings.Join(fields, ""))
}

func publishOn(channel uint16, key string) string {
	return method(channel, 60, 40, u16(0), short(""), short(key), "\x00")
}

func header(channel uint16, size uint64, flags uint16, properties string) string {
	return frame(2, channel, u16(60)+u16(0)+u64(size)+u16(flags)+properties)
}

func withHeaders(key, fields string) string {
	return publishOn(1, key) + header(1, 0, 1<<13, long(fields))
}

func startOk(mechanism, response string) string {
	capabilities := short("connection.blocked") + "t\x01" + short("authentication_failure_close") + "t\x01"
	return method(0, 10, 11, long(short("capabilities")+"F"+long(capabilities)), short(mechanism), long(response), short("en_US"))
}

func tuneOk(channels uint16, frameBytes uint32, heartbeat uint16) string {
	return method(0, 10, 31, u16(channels), u32(frameBytes), u16(heartbeat))
}

func openChannel(n uint16) string { return method(n, 20, 10, short("")) }

var (
	login     = startOk("PLAIN", "\x00guest\x00guest")
	openVhost = method(0, 10, 40, short("/"), short(""), "\x00")
	heartbeat = frame(8, 0, "")
)

func newRaw(tb testing.TB, socket net.Conn) *raw {
	tb.Helper()
	tb.Cleanup(func() { _ = socket.Close() })
	return &raw{tb, socket, bufio.NewReader(socket)}
}

func (c *client) dialRaw() *raw {
	c.Helper()
	address, err := url.Parse(c.url)
	c.must(err)
	socket, err := net.Dial("tcp", address.Host)
	c.must(err)
	c.must(socket.SetDeadline(time.Now().Add(waitTimeout)))
	return newRaw(c.TB, socket)
}

// open shakes hands for 100 channels and frames of 8 KiB, and opens channel 1.
func (r *raw) open(heartbeatSeconds uint16) *raw {
	r.Helper()
	r.call(greeting, "10.10")
	r.call(login, "10.30")
	r.call(tuneOk(100, 8192, heartbeatSeconds)+openVhost, "10.41")
	r.call(openChannel(1), "20.11")
	return r
}

func (r *raw) write(bytes string) {
	r.Helper()
	_, err := io.WriteString(r.socket, bytes)
	brokertest.Must(r, err)
}

// read returns the next frame's name and payload. A method is named by its two ids.
func (r *raw) read() (name string, payload []byte) {
	r.Helper()
	head := make([]byte, 7)
	if _, err := io.ReadFull(r.in, head); errors.Is(err, os.ErrDeadlineExceeded) {
		return "nothing", nil
	} else if err != nil {
		return "closed", nil
	}
	payload = make([]byte, binary.BigEndian.Uint32(head[3:])+1)
	_, err := io.ReadFull(r.in, payload)
	brokertest.Must(r, err)
	payload = payload[:len(payload)-1]
	if head[0] == 1 {
		return fmt.Sprintf("%d.%d", binary.BigEndian.Uint16(payload), binary.BigEndian.Uint16(payload[2:])), payload[4:]
	}
	return map[byte]string{2: "header", 3: "body", 8: "heartbeat"}[head[0]], payload
}

// call sends bytes, and returns the payload of the next frame other than a heartbeat, which must be this one.
func (r *raw) call(bytes, want string) []byte {
	r.Helper()
	if bytes != "" {
		r.write(bytes)
	}
	name, payload := r.read()
	for name == "heartbeat" {
		name, payload = r.read()
	}
	if name != want {
		r.Fatalf("got %s %q, want %s", name, payload, want)
	}
	return payload
}

// refusal sends bytes, and returns what the broker then closes, and with which code.
func (r *raw) refusal(bytes string) string {
	r.Helper()
	if bytes != "" {
		r.write(bytes)
	}
	for {
		name, payload := r.read()
		if i := slices.Index([]string{"10.50", "20.40"}, name); i >= 0 {
			return fmt.Sprint([]string{"connection ", "channel "}[i], binary.BigEndian.Uint16(payload))
		}
		if name == "closed" || name == "nothing" {
			return name
		}
	}
}
