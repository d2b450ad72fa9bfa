package serve

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/mqttwire"
)

// refuseClient tells a client, in its own protocol, why a cluster's node cannot serve it. The caller closes the
// connection next, so write errors are ignored.
func refuseClient(protocol string, conn net.Conn, why error) {
	text := shell.Printable(why.Error())
	switch protocol {
	case "amqp":
		if _, err := io.ReadFull(conn, make([]byte, len("AMQP0091"))); err == nil {
			_, _ = conn.Write(amqpClose(text))
		}
	case "mqtt":
		if connect := readMQTTConnect(conn); connect != nil {
			_, _ = conn.Write(mqttUnavailable(connect, text))
		}
	case core.StreamProtocol:
		refuseStreamClient(conn, text)
	case "resp":
		code := "ERR"
		if errors.Is(why, fault.ErrUnavailable) {
			code = "CLUSTERDOWN"
		}
		// Every command gets the error, since clients ignore errors in reply to the commands that they send on
		// connecting.
		for input := bufio.NewReader(conn); skipRedisCommand(input) == nil; {
			_, _ = fmt.Fprintf(conn, "-%s %s\r\n", code, text)
		}
	case "http":
		if request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, 64<<10))); err == nil {
			_, _ = io.WriteString(conn, httpUnavailable(request, fault.Code(why), text))
		}
	default:
		var reply []byte
		proto.Encoder{Out: &reply}.ErrorReply("", why)
		_, _ = conn.Write(reply)
	}
}

// unavailablePage is what a browser shows. It loads itself again, so that the console returns with the cluster.
const unavailablePage = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Unavailable · coney</title>
<body style="max-width: 30rem; margin: 16vh auto; padding: 0 1rem; font: 1rem/1.5 system-ui, sans-serif">
<h1>coney is unavailable here</h1>
<p role="alert">The %s.</p>
<p>This page tries again every few seconds. Another node may work.</p>
<script>setTimeout(() => location.reload(), 3000)</script>
`

// httpUnavailable returns a response with the status 503: a page for a browser, and the HTTP API's error for others.
func httpUnavailable(request *http.Request, code, text string) string {
	kind, body := "application/json", fmt.Sprintf(`{"error":%q,"reason":%s}`+"\n", code, jsonx.AppendString(nil, text))
	if strings.HasPrefix(request.Header.Get("Accept"), "text/html") && !strings.HasPrefix(request.URL.Path, "/api/") {
		kind, body = "text/html; charset=utf-8", fmt.Sprintf(unavailablePage, html.EscapeString(text))
	}
	return fmt.Sprintf("HTTP/1.1 503 Service Unavailable\r\nContent-Type: %s\r\nContent-Length: %d\r\n"+
		"Retry-After: 1\r\nConnection: close\r\n\r\n%s", kind, len(body), body)
}

func skipRedisCommand(input *bufio.Reader) error {
	count := func(prefix string) (n int, err error) {
		line, err := input.ReadSlice('\n')
		if digits, ok := strings.CutPrefix(strings.TrimSpace(string(line)), prefix); ok && err == nil {
			return strconv.Atoi(digits)
		}
		return 0, err // an inline command is one line
	}
	words, err := count("*")
	for ; words > 0 && err == nil; words-- {
		var size int
		size, err = count("$")
		if err == nil {
			_, err = input.Discard(size + len("\r\n"))
		}
	}
	return err
}

// amqpClose returns a connection.close frame with the code CONNECTION_FORCED.
func amqpClose(text string) []byte {
	const methodFrame, connectionClass, closeMethod, forced, frameEnd = 1, 10, 50, 320, 0xce
	text = strings.ToValidUTF8(text[:min(len(text), 255)], "")
	method := binary.BigEndian.AppendUint16([]byte{0, connectionClass, 0, closeMethod}, forced)
	method = append(append(append(method, byte(len(text))), text...), 0, 0, 0, 0)
	return append(append(binary.BigEndian.AppendUint32([]byte{methodFrame, 0, 0}, uint32(len(method))), method...), frameEnd)
}

// refuseStreamClient answers the first request of RabbitMQ's stream protocol, PeerProperties, with the code "stream not
// available" and the text as a property.
func refuseStreamClient(conn net.Conn, text string) {
	const peerProperties, response, version, notAvailable = 0x11, 0x80, 1, 6
	var head struct {
		Size         uint32
		Key, Version uint16
		Correlation  uint32
	}
	if err := binary.Read(conn, binary.BigEndian, &head); err != nil || head.Key != peerProperties {
		return
	}
	frame := binary.BigEndian.AppendUint32([]byte{response, peerProperties, 0, version}, head.Correlation)
	frame = append(frame, 0, notAvailable, 0, 0, 0, 1) // one property follows
	for _, field := range []string{"reason", fmt.Sprintf("%.1024s", text)} {
		frame = append(binary.BigEndian.AppendUint16(frame, uint16(len(field))), field...)
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
}

// readMQTTConnect returns as much of a client's CONNECT as its first 64 KiB hold, or nil if the client sends none.
func readMQTTConnect(conn net.Conn) *mqttwire.Connect {
	input := bufio.NewReader(io.LimitReader(conn, 64<<10))
	header, err := mqttwire.ReadHeader(input)
	if err != nil || header.Type != mqttwire.TypeConnect {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(input, int64(header.Length)))
	connect := new(mqttwire.Connect)
	_ = connect.Decode(header, body) // the version is set even if the rest is cut off or malformed
	return connect
}

// mqttUnavailable returns a CONNACK with the code "server unavailable", in the client's version. MQTT 5 gets the text
// too, unless the packet would then be larger than the client accepts.
func mqttUnavailable(connect *mqttwire.Connect, text string) []byte {
	connack := mqttwire.Connack{Reason: mqttwire.ServerUnavailable}
	plain := connack.Append(nil, connect.Version)
	connack.Properties = &mqttwire.Properties{ReasonString: text}
	connack.Properties.Set(mqttwire.PropReasonString)
	explained := connack.Append(nil, connect.Version)
	tooLarge := connect.Properties.Has(mqttwire.PropMaxPacketSize) && int64(len(explained)) > int64(connect.Properties.MaxPacketSize)
	if tooLarge || !mqttwire.ValidText(text) {
		return plain
	}
	return explained
}
