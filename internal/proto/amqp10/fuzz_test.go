package amqp10

import (
	"bytes"
	"testing"

	"github.com/coney/coney/message"
)

func FuzzDecode(f *testing.F) {
	for _, s := range []string{"", "x", "\x00\x53\x75\xa0\x01a", "\x00\x53\x73\xc0\x04\x01\xa1\x01a\x00\x53\x75\xa0\x01a\x00\x53\x75\xa0\x01b"} {
		f.Add([]byte(s))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var m message.Message
		if Decode(&m, data) == nil && !bytes.Equal(Append(nil, &m), data) {
			t.Fatalf("%x came back as %x", data, Append(nil, &m))
		}
	})
}
