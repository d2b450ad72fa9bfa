package remote

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttwire"
)

const (
	// mqttReceiveMaximum is how many messages a broker may send ahead of their acknowledgements.
	mqttReceiveMaximum = 256
	// mqttWindow is the largest number of publishes that may await their acknowledgements.
	mqttWindow = 1024
	// mqttWindowV311 is the window for a broker that cannot state its Receive Maximum. It is Mosquitto's default limit.
	mqttWindowV311 = 20
)

// errMQTTVersion means that the broker may accept an older version of MQTT, on a new connection.
var errMQTTVersion = errors.New("the broker may not speak this version of MQTT")

// mqttClient is an MQTT connection. It owns two goroutines: one reads the socket, and one sends
// pings. Only close may be called while another method runs.
type mqttClient struct {
	conn    *watchedConn
	reader  *bufio.Reader
	version mqttwire.Version

	sessionPresent bool // the broker had the session already

	// The broker's limits.
	keepAlive     uint16 // seconds
	window        int
	maxQoS        byte
	maxPacketSize int64 // 0 is no limit
	retains       bool

	pings, pongs atomic.Int64  // how many PINGREQ were written, and how many PINGRESP were read
	ponged       chan struct{} // signals that pongs has grown

	writing chan struct{} // holds a value during a write, which is always whole packets

	closing   chan struct{}
	ended     chan struct{} // closed when the reading goroutine ends
	closeOnce sync.Once
	workers   sync.WaitGroup
}

// connectMQTT logs in. A session that is kept outlives the connection, and any other starts clean. After an error, the
// caller closes conn. Otherwise it calls start.
func connectMQTT(conn *watchedConn, user *url.Userinfo, version mqttwire.Version, keepSession bool) (*mqttClient, error) {
	const maxClientID = 23 // every broker accepts this many letters and digits
	hello := mqttwire.Connect{CleanStart: !keepSession, KeepAlive: mqttKeepAlive(conn.options.Timeout)}
	hello.ClientID = cmp.Or(conn.options.ClientID, ("coney" + rand.Text())[:maxClientID])
	hello.User, hello.HasUser = user.Username(), user != nil
	hello.Password, hello.HasPassword = user.Password()
	if !mqttwire.ValidText(hello.User) || !mqttwire.ValidText(hello.ClientID) || max(len(hello.User), len(hello.ClientID), len(hello.Password)) > mqttwire.MaxText {
		return nil, fault.Invalid("MQTT needs a user name and a client id of plain UTF-8 text, and these and the password must be under 64 KiB")
	}
	if keepSession {
		hello.Properties = &mqttwire.Properties{SessionExpiry: math.MaxUint32, ReceiveMaximum: mqttReceiveMaximum}
		hello.Properties.Set(mqttwire.PropSessionExpiry)
		hello.Properties.Set(mqttwire.PropReceiveMaximum)
	}
	c := &mqttClient{conn: conn, reader: bufio.NewReader(conn), version: version}
	var answer mqttwire.Connack
	if err := conn.exchange(hello.Append(nil, version), func() error { return c.readConnack(&answer) }); err != nil {
		return nil, err
	}
	c.sessionPresent, c.keepAlive = answer.SessionPresent, hello.KeepAlive
	c.takeLimits(answer.Properties)
	c.writing, c.ponged = make(chan struct{}, 1), make(chan struct{}, 1)
	c.closing, c.ended = make(chan struct{}), make(chan struct{})
	return c, nil
}

// mqttKeepAlive returns the keep-alive to ask for, in seconds. A broker may set another. It is twice the timeout, so that
// the broker is not the first to give up on a slow link.
func mqttKeepAlive(timeout time.Duration) uint16 {
	seconds := math.Ceil(2 * cmp.Or(timeout, DefaultTimeout).Seconds())
	return uint16(min(max(seconds, 5), 1200)) // Mosquitto's clients need 5, and AWS IoT allows 1,200
}

// start starts the goroutines. handle reads the body of each packet but PINGRESP and DISCONNECT, and end is told why the
// connection ended.
func (c *mqttClient) start(handle func(mqttwire.Header) error, end func(error)) {
	c.workers.Go(func() {
		err := c.read(handle)
		_ = c.conn.Close() // this ends a write that is blocked
		end(err)
		close(c.ended)
	})
	c.workers.Go(func() { c.pingEvery(time.Duration(c.keepAlive) * time.Second * 3 / 4) })
}

func (c *mqttClient) readConnack(answer *mqttwire.Connack) error {
	first, err := c.reader.Peek(1)
	switch {
	case err != nil && (c.conn.timeoutError() != nil || alertIn(err) != nil):
		return c.conn.lost(err)
	case err != nil && c.version == mqttwire.V5:
		return errMQTTVersion // some brokers hang up on a version that they do not know
	case err != nil:
		return fmt.Errorf("%w; the server may want TLS or a certificate, or not speak MQTT there", c.conn.lost(err))
	case mqttwire.Type(first[0]>>4) != mqttwire.TypeConnack:
		return errors.New("the server does not speak MQTT there, or it wants TLS (mqtts://)")
	}
	h, err := c.readHeader()
	if err != nil {
		return err
	}
	body, err := c.readBody(h, nil)
	if err != nil {
		return err
	}
	err = answer.Decode(c.version, h, body)
	switch {
	case err != nil:
		return badPacket(err)
	case answer.Reason == mqttwire.UnsupportedVersion && c.version == mqttwire.V5:
		return errMQTTVersion
	case answer.Reason.Failed():
		return fmt.Errorf("the broker refused: %s", describeReason(answer.Reason, answer.Properties))
	}
	return nil
}

func (c *mqttClient) takeLimits(p *mqttwire.Properties) {
	c.window, c.maxQoS, c.retains = mqttWindow, 2, true
	if c.version != mqttwire.V5 {
		c.window = mqttWindowV311
	}
	if p.Has(mqttwire.PropServerKeepAlive) {
		c.keepAlive = cmp.Or(p.ServerKeepAlive, c.keepAlive)
	}
	if p.Has(mqttwire.PropReceiveMaximum) {
		c.window = min(c.window, int(p.ReceiveMaximum))
	}
	if p.Has(mqttwire.PropMaxQoS) {
		c.maxQoS = p.MaxQoS
	}
	if p.Has(mqttwire.PropMaxPacketSize) {
		c.maxPacketSize = int64(p.MaxPacketSize)
	}
	if p.Has(mqttwire.PropRetainAvailable) {
		c.retains = p.RetainAvailable == 1
	}
}

// describeReason returns a reason's name, and the broker's own explanation if there is one.
func describeReason(reason mqttwire.Reason, p *mqttwire.Properties) string {
	if p.Has(mqttwire.PropReasonString) {
		return fmt.Sprintf("%s (%.200q)", reason, p.ReasonString)
	}
	return reason.String()
}

func badPacket(cause error) error { return fmt.Errorf("the broker sent a bad packet: %w", cause) }

func (c *mqttClient) readHeader() (mqttwire.Header, error) {
	h, err := mqttwire.ReadHeader(c.reader)
	if _, malformed := errors.AsType[*mqttwire.Error](err); malformed {
		return h, badPacket(err)
	} else if err != nil {
		return h, c.conn.lost(err)
	}
	return h, nil
}

// readBody reads the rest of a packet that holds no message, into buffer if it fits there.
func (c *mqttClient) readBody(h mqttwire.Header, buffer []byte) ([]byte, error) {
	if h.Length > maxReplyBytes {
		return nil, badPacket(fmt.Errorf("a %s of %d bytes is too large", h.Type, h.Length))
	}
	if h.Length > cap(buffer) {
		buffer = make([]byte, h.Length)
	}
	body := buffer[:h.Length]
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return nil, c.conn.lost(err)
	}
	return body, nil
}

// read passes the broker's packets on, and returns why the connection ended.
func (c *mqttClient) read(handle func(mqttwire.Header) error) error {
	for {
		h, err := c.readHeader()
		switch {
		case err != nil:
		case h.Type == mqttwire.TypePingresp:
			c.pongs.Add(1)
			select {
			case c.ponged <- struct{}{}:
			default:
			}
		case h.Type == mqttwire.TypeDisconnect:
			err = c.readDisconnect(h)
		default:
			err = handle(h)
		}
		if err != nil {
			return err
		}
	}
}

func (c *mqttClient) readDisconnect(h mqttwire.Header) error {
	body, err := c.readBody(h, nil)
	if err != nil {
		return err
	}
	var goodbye mqttwire.Disconnect
	if err := goodbye.Decode(c.version, h, body); err != nil {
		return badPacket(err)
	}
	cause := describeReason(goodbye.Reason, goodbye.Properties)
	if goodbye.Reason == mqttwire.SessionTakenOver {
		cause += "; another client uses the same client id"
	}
	return fmt.Errorf("%w: the broker disconnected: %s", ErrLost, cause)
}

func unexpectedPacket(h mqttwire.Header) error {
	return badPacket(fmt.Errorf("a %s was not expected", h.Type))
}

func unexpectedAck(ack mqttwire.Ack) error {
	return badPacket(fmt.Errorf("a %s for packet %d was not expected", ack.Type, ack.PacketID))
}

// write ignores an error. The reading goroutine reports a broken connection, and may know the broker's reason.
func (c *mqttClient) write(packets []byte) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	_, _ = c.conn.Write(packets)
}

// sendPing writes a PINGREQ, and returns how many have been written.
func (c *mqttClient) sendPing() int64 {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	_, _ = c.conn.Write(mqttwire.AppendPing(nil, mqttwire.TypePingreq)) // as in write
	return c.pings.Add(1)
}

func (c *mqttClient) awaitsPong() bool { return c.pongs.Load() < c.pings.Load() }

func (c *mqttClient) pingEvery(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.sendPing()
		case <-c.closing:
			return
		}
	}
}

// check returns why the broker cannot take a packet, if that is known before it is sent.
func (c *mqttClient) check(p *mqttwire.Publish) error {
	if err := p.Check(c.version); err != nil {
		return err
	}
	if p.Retain && !c.retains {
		return errors.New("it is retained, and the broker keeps no retained messages")
	}
	if size := int64(p.Size(c.version)); c.maxPacketSize > 0 && size > c.maxPacketSize {
		return fmt.Errorf("its packet has %d bytes, and the broker's limit is %d", size, c.maxPacketSize)
	}
	return nil
}

// close says goodbye unless a write is under way, so that the broker does not log an error. If linger is set, it then lets
// the broker hang up, since closing a socket with unread input resets it, and the broker could miss the last PUBACKs.
func (c *mqttClient) close(linger bool) {
	c.closeOnce.Do(func() {
		close(c.closing)
		select {
		case c.writing <- struct{}{}:
			timeout := time.AfterFunc(goodbyeTimeout, func() { _ = c.conn.Close() })
			_, _ = c.conn.Write(new(mqttwire.Disconnect).Append(nil, c.version)) // an error loses nothing
			<-c.writing
			if linger {
				<-c.ended
			}
			timeout.Stop()
		default:
		}
		_ = c.conn.Close()
		c.workers.Wait()
	})
}
