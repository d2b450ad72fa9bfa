package ws_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/ws"
)

const upgradeRequest = "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"

// The first bytes of frames.
const (
	firstFragment, lastFragment      = 0x01, 0x80
	wholeText, wholeBinary           = 0x81, 0x82
	closeFrame, pingFrame, pongFrame = 0x88, 0x89, 0x8a
)

// maskedFrame returns a frame as a client sends it.
func maskedFrame(first byte, payload string) []byte {
	frame := []byte{first, 0x80 | byte(min(len(payload), 126))}
	if len(payload) >= 126 {
		frame = binary.BigEndian.AppendUint16(frame, uint16(len(payload)))
	}
	mask := []byte{0x88, '\n', 0, 0xff}
	frame = append(frame, mask...)
	for i := range len(payload) {
		frame = append(frame, payload[i]^mask[i%4])
	}
	return frame
}

// exchangeFrames sends the handshake and these bytes in pieces of random sizes. It returns a function that reads a frame.
func exchangeFrames(t *testing.T, random *rand.Rand, frames []byte) (next func() (first byte, payload string)) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimSuffix(strings.TrimPrefix(serve(t, brokertest.Open(t), ws.Options{}), "ws://"), "/ws"))
	brokertest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	for rest, size := append([]byte(upgradeRequest), frames...), len(upgradeRequest)+50; len(rest) > 0; size = 1 + random.IntN(1<<random.IntN(15)) {
		n, err := conn.Write(rest[:min(size, len(rest))])
		brokertest.Must(t, err)
		rest = rest[n:]
	}
	r := bufio.NewReader(conn)
	response, err := http.ReadResponse(r, nil)
	brokertest.Must(t, err)
	brokertest.Must(t, response.Body.Close())
	return func() (byte, string) {
		var head [2]byte
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return closeFrame, ""
		}
		first, size := head[0], int(head[1])
		if size == 126 {
			_, err = io.ReadFull(r, head[:])
			size = int(binary.BigEndian.Uint16(head[:]))
		}
		payload := make([]byte, size)
		_, err := io.ReadFull(r, payload)
		brokertest.Must(t, err)
		return first, string(payload)
	}
}

func TestCommandsRunInOrderHoweverTheyAreFramed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var frames []byte
	var replies []string
	pings := 0
	for ref := range 1000 {
		command := fmt.Sprintf("{\"ref\":%d,\n%s\"op\":\"ping\"}", ref, strings.Repeat(" ", []int{0, 0, 0, 200, 9000}[random.IntN(5)]))
		reply := fmt.Sprintf(`{"ref":%d,"ok":true`, ref)
		switch cut := random.IntN(len(command)); random.IntN(12) {
		case 0:
			frames = append(append(frames, maskedFrame(firstFragment, command[:cut])...), maskedFrame(pingFrame, "")...)
			frames = append(frames, maskedFrame(lastFragment, command[cut:])...)
			pings++
		case 1:
			frames = append(append(frames, maskedFrame(pingFrame, "")...), maskedFrame(wholeBinary, command)...)
			pings++
		case 2:
			frames, reply = append(frames, maskedFrame(wholeText, " \n"[:cut%3])...), `{"ok":false,"code":"invalid"`
		default:
			frames = append(frames, maskedFrame(wholeText, command)...)
		}
		replies = append(replies, reply)
	}
	next := exchangeFrames(t, random, frames)
	for len(replies) > 0 || pings > 0 {
		switch first, payload := next(); {
		case first == pongFrame:
			pings--
		case first == wholeText && strings.HasPrefix(payload, replies[0]):
			replies = replies[1:]
		default:
			t.Fatalf("got the frame %#x %s, want %.1q", first, payload, replies)
		}
	}
}

func TestNothingRunsAfterABadFrameOrAClose(t *testing.T) {
	const ping = `{"op":"ping"}`
	for name, bad := range map[string][]byte{
		"a frame without a mask":         append([]byte{wholeText, byte(len(ping))}, ping...),
		"a reserved bit":                 maskedFrame(wholeText|0x40, ping),
		"a fragment that starts nothing": maskedFrame(lastFragment, ping),
		"a message inside a message":     append(maskedFrame(firstFragment, "{"), maskedFrame(wholeText, ping)...),
		"a negative length":              {wholeText, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0},
		"a close":                        maskedFrame(closeFrame, ""),
	} {
		t.Run(name, func(t *testing.T) {
			good := maskedFrame(wholeText, `{"ref":"good","op":"ping"}`)
			next := exchangeFrames(t, rand.New(rand.NewPCG(1, 2)), slices.Concat(good, good, bad, maskedFrame(wholeText, ping)))
			for first, payload := next(); first != closeFrame; first, payload = next() {
				if strings.HasPrefix(payload, `{"ok":true`) {
					t.Fatal("a command ran")
				}
			}
		})
	}
}
