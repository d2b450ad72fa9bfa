package rabbitstream

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
	"github.com/coney/coney/message"
)

func plain(user, password string) fields {
	return fields{}.Text("PLAIN").Bytes([]byte("\x00" + user + "\x00" + password))
}

func TestHandshake(t *testing.T) {
	c := start(t).dial()
	equal(t, c.call(streamtest.PeerProperties, fields{}.Properties("product", "test")).Properties()["version"], "4.2.5")
	equal(t, c.call(streamtest.SASLHandshake, nil).Texts(), []string{"PLAIN"})
	c.call(streamtest.SASLAuthenticate, plain("guest", "guest"))
	tune := c.expect(streamtest.Tune)
	equal(t, []uint32{tune.Uint32(), tune.Uint32()}, []uint32{1 << 20, 60})
	must(t, c.Send(streamtest.Tune, fields{}.Uint32(0).Uint32(0)))
	c.call(streamtest.Open, fields{}.Text("/"))

	versions, highest := c.call(streamtest.CommandVersions, fields{}.Uint32(0)), map[streamtest.Key]uint16{}
	for range versions.Uint32() {
		k, _ := streamtest.Key(versions.Uint16()), versions.Uint16()
		highest[k] = versions.Uint16()
	}
	equal(t, []uint16{uint16(len(highest)), highest[streamtest.Publish], highest[streamtest.DeleteSuperStream]}, []uint16{19, 2, 1})

	c.call(streamtest.Close, fields{}.Uint16(1).Text("bye"))
	c.isDisconnected()
}

func TestARefusedHandshakeEndsTheConnection(t *testing.T) {
	s := start(t)
	for code, login := range map[streamtest.Code]fields{
		streamtest.AuthenticationFailed:  plain("guest", "wrong"),
		streamtest.MechanismNotSupported: fields{}.Text("EXTERNAL").Bytes(nil),
		streamtest.SASLError:             fields{}.Text("PLAIN").Bytes([]byte("guest")),
	} {
		c := s.dial()
		c.answers(code, streamtest.SASLAuthenticate, login)
		c.isDisconnected()
	}
	c := s.dial()
	hasCode(t, c.Handshake("guest", "guest", "missing"), streamtest.VhostRefused)
	c.isDisconnected()

	s.dial().answers(streamtest.AccessRefused, streamtest.Open, fields{}.Text("/"))
	c = s.dial()
	must(t, c.Login("guest", "guest"))
	c.answers(streamtest.AccessRefused, streamtest.Delete, fields{}.Text("s"))
}

func TestALoginCanBeRenewedOnlyAsItWas(t *testing.T) {
	s := start(t)
	secrets := map[string]string{}
	for _, user := range []string{"ann", "bob"} {
		must(t, s.AddUser(t.Context(), user, "", broker.Role{Admin: true}))
		token, err := s.CreateToken(t.Context(), user, broker.TokenOptions{})
		must(t, err)
		secrets[user] = token.Token
	}
	for code, login := range map[streamtest.Code]fields{
		streamtest.OK:                    plain("ann", secrets["ann"]),
		streamtest.UserCannotChange:      plain("bob", secrets["bob"]),
		streamtest.MechanismCannotChange: fields{}.Text("EXTERNAL").Bytes(nil),
	} {
		c := s.dial()
		must(t, c.Handshake("ann", secrets["ann"], "/"))
		if c.answers(code, streamtest.SASLAuthenticate, login); code == streamtest.OK {
			c.isQuiet()
		} else {
			c.isDisconnected()
		}
	}
}

func TestTheAdvertisedAddress(t *testing.T) {
	for advertise, want := range map[string][2]string{
		"":               {"127.0.0.1", ""},
		"gateway":        {"gateway", ""},
		":7000":          {"127.0.0.1", "7000"},
		"[fd00::1]:7000": {"fd00::1", "7000"},
	} {
		s := newServer(t, brokertest.Open(t), Options{Advertise: advertise, AdvertiseTLS: "other"}).listen()
		if want[1] == "" {
			_, want[1], _ = net.SplitHostPort(s.address)
		}
		c := s.dial()
		must(t, c.Login("guest", "guest"))
		opened := c.call(streamtest.Open, fields{}.Text("/")).Properties()
		equal(t, [2]string{opened["advertised_host"], opened["advertised_port"]}, want)
		brokers := c.call(streamtest.Metadata, fields{}.Texts("s"))
		_, _ = brokers.Uint32(), brokers.Uint16()
		equal(t, [2]string{brokers.Text(), strconv.Itoa(int(brokers.Uint32()))}, want)
	}
}

func TestServeRefusesBadOptions(t *testing.T) {
	b := brokertest.Open(t)
	for _, options := range []Options{
		{Advertise: "rabbitmq-stream://host"}, {Advertise: "host:99999"}, {AdvertiseTLS: "fd00::1"}, {Advertise: "ann@host"},
		{Heartbeat: time.Millisecond}, {MaxFrameBytes: 100}, {MaxFrameBytes: 1 << 30},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		if err := Serve(b, listener, options); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
}

func TestHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startInBubble(t).dial()
		must(t, c.Login("guest", "guest"))
		must(t, c.Send(streamtest.Tune|streamtest.Response, fields{}.Uint32(0).Uint32(10)))
		c.call(streamtest.Open, fields{}.Text("/"))
		for range 20 {
			c.expect(streamtest.Heartbeat)
			must(t, c.Send(streamtest.Heartbeat, nil))
		}
		lastSent := time.Now()
		for _, err := c.Next(); err == nil; _, err = c.Next() {
			continue
		}
		equal(t, time.Since(lastSent), 25*time.Second)
	})
}

func TestSilenceEndsOnlyAnUnfinishedHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startInBubble(t)
		stalled, idle := s.dial(), s.connect()
		stalled.isDisconnected()
		time.Sleep(24 * time.Hour)
		idle.isQuiet()
	})
}

func TestAClientThatIsNotLetInIsToldWhy(t *testing.T) {
	s := newServer(t, brokertest.OpenAt(t, brokertest.Path(t), broker.Options{Limits: broker.Limits{MaxConnections: 1}}), Options{}).listen()
	s.connect()
	c := s.dial()
	response, err := c.Call(streamtest.PeerProperties, fields{}.Properties())
	hasCode(t, err, streamtest.PreconditionFailed)
	equal(t, response.Properties()["reason"], "the broker has 1 connections, which is its limit")
	c.isDisconnected()
}

func TestAShutdownSendsNoCloseFrame(t *testing.T) {
	s := start(t)
	open, opening := s.connect(), s.dial()
	must(t, opening.Login("guest", "guest"))
	must(t, s.Close())
	open.isDisconnected()
	opening.isDisconnected()
}

func TestBadFramesEndOnlyTheirConnection(t *testing.T) {
	s := start(t)
	bystander := s.publisher("")
	message := fields{}.Uint64(1).Bytes(streamtest.Data("x"))
	for name, bad := range map[string]struct {
		bytes []byte
		want  streamtest.Code
	}{
		"huge size":        {fields{}.Uint32(0xffffffff), streamtest.FrameTooLarge},
		"just too large":   {fields{}.Uint32(1<<20 + 1), streamtest.FrameTooLarge},
		"another protocol": {[]byte("AMQP\x00\x00\x09\x01"), streamtest.FrameTooLarge},
		"long list":        {streamtest.Encode(streamtest.Metadata, 1, fields{}.Uint32(1).Uint32(0x7fffffff)), streamtest.FrameTooLarge},
		"empty":            {fields{}.Uint32(0), streamtest.UnknownFrame},
		"unknown key":      {streamtest.Encode(0x7f, 1, nil), streamtest.UnknownFrame},
		"the broker's key": {streamtest.Encode(streamtest.Deliver, 1, nil), streamtest.UnknownFrame},
		"unknown version":  {streamtest.Encode(streamtest.Delete, 2, fields{}.Uint32(1).Text("s")), streamtest.UnknownFrame},
		"cut off":          {streamtest.Encode(streamtest.Delete, 1, fields{}.Uint32(1).Uint16(9)), streamtest.UnknownFrame},
		"bytes left":       {streamtest.Encode(streamtest.Delete, 1, fields{}.Uint32(1).Text("s").Uint8(0)), streamtest.UnknownFrame},
		"offset type":      {streamtest.Encode(streamtest.Subscribe, 1, fields{}.Uint32(1).Uint8(0).Text("s").Uint16(9).Uint16(1)), streamtest.UnknownFrame},
		"missing message":  {streamtest.Encode(streamtest.Publish, 1, slices.Concat(fields{}.Uint8(0).Uint32(0xffffffff), message)), streamtest.UnknownFrame},
		"second open":      {streamtest.Encode(streamtest.Open, 1, fields{}.Uint32(1).Text("/")), streamtest.UnknownFrame},
	} {
		t.Log(name)
		c := s.publisher("")
		_, err := c.Write(bad.bytes)
		must(t, err)
		c.isClosedWith(bad.want)
	}
	bystander.publish(1, "only this")
	equal(t, s.bodies("s"), []string{"only this"})
}

// failOnError fails a test if the broker logs an error, as it does after a panic in a connection.
type failOnError struct{ tb testing.TB }

func (f failOnError) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("level=ERROR")) {
		f.tb.Errorf("%s", line)
	}
	return len(line), nil
}

// FuzzFrames sends any bytes after a handshake. The broker must answer in whole frames, and go on working.
func FuzzFrames(f *testing.F) {
	request := func(k streamtest.Key, rest fields) []byte {
		return streamtest.Encode(k, 1, slices.Concat(fields{}.Uint32(9), rest))
	}
	declare := request(streamtest.DeclarePublisher, fields{}.Uint8(0).Text("p").Text("s"))
	subscribe := request(streamtest.Subscribe, fields{}.Uint8(0).Text("s").Uint16(2).Uint16(3).Properties("name", "n", "single-active-consumer", "true"))
	answer := streamtest.Encode(streamtest.ConsumerUpdate|streamtest.Response, 1, fields{}.Uint32(1).Uint16(1).Uint16(3))
	for kind := range zstdCompression + 1 {
		f.Add(slices.Concat(declare, subscribe, answer, subBatch(f, 7, kind, streamtest.Data("a"), streamtest.Data("b"))))
	}
	f.Add(slices.Concat(declare, streamtest.Encode(streamtest.Publish, 2, fields{}.Uint8(0).Uint32(1).Uint64(9).Text("eu").Bytes(streamtest.Data("x"))),
		streamtest.Encode(streamtest.StoreOffset, 1, fields{}.Text("n").Text("s").Uint64(3)), request(streamtest.QueryOffset, fields{}.Text("n").Text("s"))))
	f.Add(slices.Concat(request(streamtest.CreateSuperStream, fields{}.Text("x").Texts("x-0").Texts("0").Properties("max-age", "1D")),
		request(streamtest.Route, fields{}.Text("0").Text("x")), request(streamtest.DeleteSuperStream, fields{}.Text("x")), request(streamtest.Metadata, fields{}.Texts("s"))))

	b := brokertest.OpenAt(f, brokertest.Path(f), broker.Options{Log: slog.New(slog.NewTextHandler(failOnError{f}, nil)), Sync: time.Second, MaxMessageBytes: 1 << 20})
	address := newServer(f, b, Options{}).listen().address
	f.Fuzz(func(t *testing.T, input []byte) {
		s := newServer(t, b, Options{})
		s.address = address
		c := s.connect()
		_, _ = c.Write(input) // the broker may hang up first
		_ = c.Conn.Conn.(*net.TCPConn).CloseWrite()
		for {
			frame, err := c.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			if frame.Key == streamtest.Deliver {
				_, err = frame.Chunk()
				must(t, err)
			}
		}
		if err := b.DeleteStream(t.Context(), "s", broker.DeleteOptions{}); !errors.Is(err, message.ErrNotFound) {
			must(t, err)
		}
	})
}
