package conn

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestReadLine(t *testing.T) {
	r := NewReader(iotest.OneByteReader(strings.NewReader("four\n\nlonger\nrest")))
	readLine := func(want string, wantErr error) {
		t.Helper()
		line, err := r.ReadLine(4)
		expect(t, "the line", string(line), want)
		expect(t, "the error", err, wantErr)
	}
	readLine("four", nil)
	readLine("", nil)
	readLine("long", ErrLineTooLong)
	must(t, r.SkipLine())
	readLine("rest", io.EOF)
}

func TestAppendAllocatesOnlyForBytesThatHaveArrived(t *testing.T) {
	const declared = 1 << 30
	body, err := NewReader(strings.NewReader("0123456789")).Append(nil, 10, declared)
	must(t, err)
	expect(t, "the body", string(body), "0123456789")
	if cap(body) > largeBuffer {
		t.Errorf("allocated %d bytes, want at most %d", cap(body), largeBuffer)
	}
}

func TestDiscardKeepsTheBufferSmall(t *testing.T) {
	const skipped = 4 << 20
	r := NewReader(strings.NewReader(strings.Repeat("x", skipped) + "end"))
	must(t, r.Discard(skipped))
	rest, err := r.Next(3)
	must(t, err)
	expect(t, "the bytes after the discarded ones", string(rest), "end")
	if len(r.buffer) > 2*largeBuffer {
		t.Errorf("the buffer has %d bytes, want at most %d", len(r.buffer), 2*largeBuffer)
	}
}
