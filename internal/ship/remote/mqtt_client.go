package remote

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttwire"
)

const (
	// mqttKeepAlive is the keep-alive that the client asks for, in seconds. A broker may set another.
	mqttKeepAlive = 60
	// mqttWindow is the largest number of publishes that may await their acknowledgements.
	mqttWindow = 1024
	// mqttWindowV311 is the window for a broker that cannot state its Receive Maximum. It is Mosquitto's default limit.
	mqttWindowV311 = 20
)

// errMQTTVersion means that the broker may accept an older version of MQTT, on a new connection.
var errMQTTVersion = errors.New("the broker may not speak this version of MQTT")

// mqttClient is an MQTT connection with a clean session. It owns two goroutines: one reads the socket, and one sends
// pings. Only close may be called while another method runs.
type mqttClient struct {
	conn    *watchedConn
	reader  *bufio.Reader
	version mqttwire.Version

	// The broker's limits.
	window        int
	maxQoS        byte
	maxPacketSize int64 // 0 is no limit
	retains       bool

	acks    chan mqttwire.Ack // closed when the reading goroutine ends, after it sets readErr
	readErr error

	pings, pongs atomic.Int64  // how many PINGREQ were written, and how many PINGRESP were read
	ponged       chan struct{} // signals that pongs has grown

	writing sync.Mutex // held for a write, which is always whole packets

	closing   chan struct{}
	closeOnce sync.Once
	workers   sync.WaitGroup
}

// connectMQTT logs in. After an error, the caller closes conn.
func connectMQTT(conn *watchedConn, user *url.Userinfo, version mqttwire.Version) (*mqttClient, error) {
	const maxClientID = 23 // every broker accepts this many letters and digits
	hello := mqttwire.Connect{CleanStart: true, KeepAlive: mqttKeepAlive, ClientID: ("coney" + rand.Text())[:maxClientID]}
	hello.User, hello.HasUser = user.Username(), user != nil
	hello.Password, hello.HasPassword = user.Password()
	if !mqttwire.ValidText(hello.User) || len(hello.Password) > mqttwire.MaxText {
		return nil, fault.Invalid("MQTT needs a user name of plain UTF-8 text, and a name and a password of under 64 KiB")
	}
	c := &mqttClient{conn: conn, reader: bufio.NewReader(conn), version: version}
	var answer mqttwire.Connack
	if err := conn.exchange(hello.Append(nil, version), func() error { return c.readConnack(&answer) }); err != nil {
		return nil, err
	}
	c.takeLimits(answer.Properties)
	c.acks, c.ponged, c.closing = make(chan mqttwire.Ack, c.window), make(chan struct{}, 1), make(chan struct{})
	c.workers.Go(func() {
		c.readErr = c.read()
		_ = conn.Close() // this ends a write that is blocked
		close(c.acks)
	})
	keepAlive := hello.KeepAlive
	if answer.Properties.Has(mqttwire.PropServerKeepAlive) {
		keepAlive = cmp.Or(answer.Properties.ServerKeepAlive, keepAlive)
	}
	c.workers.Go(func() { c.pingEvery(time.Duration(keepAlive) * time.Second * 3 / 4) })
	return c, nil
}

func (c *mqttClient) readConnack(answer *mqttwire.Connack) error {
	first, err := c.reader.Peek(1)
	switch {
	case c.conn.timedOut.Load():
		return c.conn.lost(err)
	case err != nil && c.version == mqttwire.V5:
		return errMQTTVersion // some brokers hang up on a version that they do not know
	case err != nil:
		return fmt.Errorf("%w; the server may want TLS or a certificate, or not speak MQTT there", c.conn.lost(err))
	case mqttwire.Type(first[0]>>4) != mqttwire.TypeConnack:
		return errors.New("the server does not speak MQTT there, or it wants TLS (mqtts://)")
	}
	h, body, err := c.readPacket(nil)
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

// readPacket reads a packet, into buffer if the body fits there.
func (c *mqttClient) readPacket(buffer []byte) (mqttwire.Header, []byte, error) {
	h, err := mqttwire.ReadHeader(c.reader)
	if _, malformed := errors.AsType[*mqttwire.Error](err); malformed {
		return h, nil, badPacket(err)
	} else if err != nil {
		return h, nil, c.conn.lost(err)
	}
	if h.Length > maxReplyBytes {
		return h, nil, badPacket(fmt.Errorf("a %s of %d bytes is too large", h.Type, h.Length))
	}
	if h.Length > cap(buffer) {
		buffer = make([]byte, h.Length)
	}
	body := buffer[:h.Length]
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return h, nil, c.conn.lost(err)
	}
	return h, body, nil
}

// read passes the broker's packets on, and returns why the connection ended.
func (c *mqttClient) read() error {
	buffer := make([]byte, 256)
	for {
		h, body, err := c.readPacket(buffer)
		if err != nil {
			return err
		}
		switch h.Type {
		case mqttwire.TypePuback, mqttwire.TypePubrec, mqttwire.TypePubcomp:
			var ack mqttwire.Ack
			if err := ack.Decode(c.version, h, body); err != nil {
				return badPacket(err)
			}
			select {
			case c.acks <- ack:
			default: // the channel has room for an answer to every packet in the window
				return unexpectedAck(ack)
			}
		case mqttwire.TypePingresp:
			c.pongs.Add(1)
			select {
			case c.ponged <- struct{}{}:
			default:
			}
		case mqttwire.TypeDisconnect:
			var goodbye mqttwire.Disconnect
			if err := goodbye.Decode(c.version, h, body); err != nil {
				return badPacket(err)
			}
			return fmt.Errorf("%w: the broker disconnected: %s", ErrLost, describeReason(goodbye.Reason, goodbye.Properties))
		default:
			return badPacket(fmt.Errorf("a %s was not expected", h.Type))
		}
	}
}

func unexpectedAck(ack mqttwire.Ack) error {
	return badPacket(fmt.Errorf("a %s for packet %d was not expected", ack.Type, ack.PacketID))
}

// write ignores an error. The reading goroutine reports a broken connection, and may know the broker's reason.
func (c *mqttClient) write(packets []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = c.conn.Write(packets)
}

// sendPing writes a PINGREQ, and returns how many have been written.
func (c *mqttClient) sendPing() int64 {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = c.conn.Write(mqttwire.AppendPing(nil, mqttwire.TypePingreq)) // as in write
	return c.pings.Add(1)
}

// ping returns once the broker has read all that was written. The caller starts the timeout.
func (c *mqttClient) ping() error {
	for n := c.sendPing(); c.pongs.Load() < n; {
		select {
		case <-c.ponged:
		case ack, open := <-c.acks:
			if !open {
				return c.readErr
			}
			return unexpectedAck(ack)
		}
	}
	return nil
}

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

// close says goodbye unless a write is under way, so that the broker does not log an error.
func (c *mqttClient) close() {
	c.closeOnce.Do(func() {
		close(c.closing)
		if c.writing.TryLock() {
			// An error loses nothing, since only confirmed messages count as sent.
			_ = c.conn.SetWriteDeadline(time.Now().Add(time.Second))
			_, _ = c.conn.Write(new(mqttwire.Disconnect).Append(nil, c.version))
			c.writing.Unlock()
		}
		_ = c.conn.Close()
		c.workers.Wait()
	})
}
