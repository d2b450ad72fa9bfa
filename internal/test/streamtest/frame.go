package streamtest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"
)

// Fields are the encoded fields of a frame. Its methods append, so they must not be called on a shared value.
type Fields []byte

// Uint8 appends a number.
func (f Fields) Uint8(n uint8) Fields { return append(f, n) }

// Uint16 appends a number.
func (f Fields) Uint16(n uint16) Fields { return binary.BigEndian.AppendUint16(f, n) }

// Uint32 appends a number.
func (f Fields) Uint32(n uint32) Fields { return binary.BigEndian.AppendUint32(f, n) }

// Uint64 appends a number.
func (f Fields) Uint64(n uint64) Fields { return binary.BigEndian.AppendUint64(f, n) }

// Text appends a string.
func (f Fields) Text(s string) Fields { return append(f.Uint16(uint16(len(s))), s...) }

// Bytes appends bytes after their length.
func (f Fields) Bytes(b []byte) Fields { return append(f.Uint32(uint32(len(b))), b...) }

// Texts appends a list of strings.
func (f Fields) Texts(all ...string) Fields { return f.list(len(all), all) }

// Properties appends a list of names and values, which alternate.
func (f Fields) Properties(pairs ...string) Fields { return f.list(len(pairs)/2, pairs) }

func (f Fields) list(count int, texts []string) Fields {
	f = f.Uint32(uint32(count))
	for _, s := range texts {
		f = f.Text(s)
	}
	return f
}

// Encode returns a whole frame.
func Encode(key Key, version uint16, fields Fields) []byte {
	return Fields{}.Bytes(slices.Concat(Fields{}.Uint16(uint16(key)).Uint16(version), fields))
}

// Data returns an AMQP 1.0 message that is only a data section.
func Data(body string) []byte { return Fields{0, 0x53, 0x75, 0xb0}.Bytes([]byte(body)) }

// Frame is a frame from the broker. Its methods read the next field, and panic if the frame is too short.
type Frame struct {
	Key     Key
	Version uint16
	Rest    []byte
}

func (f *Frame) take(n int) []byte {
	taken := f.Rest[:n]
	f.Rest = f.Rest[n:]
	return taken
}

// Uint8 reads a number.
func (f *Frame) Uint8() uint8 { return f.take(1)[0] }

// Uint16 reads a number.
func (f *Frame) Uint16() uint16 { return binary.BigEndian.Uint16(f.take(2)) }

// Uint32 reads a number.
func (f *Frame) Uint32() uint32 { return binary.BigEndian.Uint32(f.take(4)) }

// Uint64 reads a number.
func (f *Frame) Uint64() uint64 { return binary.BigEndian.Uint64(f.take(8)) }

// Text reads a string.
func (f *Frame) Text() string { return string(f.take(int(f.Uint16()))) }

// Texts reads a list of strings.
func (f *Frame) Texts() (all []string) {
	for range f.Uint32() {
		all = append(all, f.Text())
	}
	return all
}

// Properties reads a list of names and values.
func (f *Frame) Properties() map[string]string {
	all := map[string]string{}
	for range f.Uint32() {
		name := f.Text()
		all[name] = f.Text()
	}
	return all
}

func (f *Frame) closeError() error {
	f.Uint32()
	return fmt.Errorf("the broker has closed the connection with %w: %s", Code(f.Uint16()), f.Text())
}

// Chunk is the content of a Deliver frame.
type Chunk struct {
	Subscription uint8
	// Newest is the stream's newest offset. Only version 2 of the frame has it.
	Newest      uint64
	Time        time.Time
	FirstOffset uint64
	Messages    [][]byte
}

// Chunk reads a Deliver frame, and checks its sizes and its checksum.
func (f *Frame) Chunk() (c Chunk, err error) {
	if c.Subscription = f.Uint8(); f.Version == 2 {
		c.Newest = f.Uint64()
	}
	magicAndType, entries, records := f.Uint16(), f.Uint16(), f.Uint32()
	c.Time = time.UnixMilli(int64(f.Uint64()))
	f.Uint64() // the epoch
	c.FirstOffset = f.Uint64()
	checksum, size, trailerAndFilter := f.Uint32(), f.Uint32(), f.Uint64()
	isSound := magicAndType == 0x5000 && uint32(entries) == records && trailerAndFilter == 0
	if !isSound || int(size) != len(f.Rest) || checksum != crc32.ChecksumIEEE(f.Rest) {
		return c, errors.New("a chunk's header does not match its data")
	}
	for range entries {
		c.Messages = append(c.Messages, f.take(int(f.Uint32())))
	}
	if len(f.Rest) > 0 {
		return c, errors.New("a chunk has bytes after its last entry")
	}
	return c, nil
}
