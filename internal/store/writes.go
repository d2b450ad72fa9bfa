package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"unsafe"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
)

// In a cluster's log, a transaction is a sequence of statements. Each statement is its key, the number of its
// arguments, and the arguments. Each argument starts with one of these tags. Numbers and lengths are varints.
const (
	tagNull = iota
	tagInteger
	tagReal
	tagText
	tagBlob
	// tagSameBlob is followed by the number of an earlier blob of at least sharedBytes. So the log holds a message
	// once, even if the message goes to a thousand queues.
	tagSameBlob
)

const (
	sharedBytes = 256
	// keptBytes is the largest buffer that a writeEncoder keeps between transactions.
	keptBytes = 4 << 20
)

// statements finds a Statement by its key. Only package initialisation writes it.
var statements = map[string]*Statement{}

func register(s *Statement) *Statement {
	s.key = s.name + "#" + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(s.sql))), 36)
	statements[s.key] = s
	return s
}

// Fingerprint returns a hash of the schema and of all statements. Two builds with the same fingerprint apply a log in
// the same way.
func Fingerprint() string {
	hash := sha256.New()
	_, _ = io.WriteString(hash, format.Schema) // writing to a hash never fails
	for _, key := range slices.Sorted(maps.Keys(statements)) {
		_, _ = io.WriteString(hash, key+"\x00")
	}
	return fmt.Sprintf("%.4x", hash.Sum(nil))
}

// writeEncoder encodes the writes of the open transaction.
type writeEncoder struct {
	bytes  []byte
	shared map[blobIdentity]sharedBlob
	blobs  int
}

// sharedBlob is the number of a blob, and where the blob ends in the encoder's bytes.
type sharedBlob struct{ number, end int }

type blobIdentity struct {
	start  *byte
	length int
}

func (r *writeEncoder) reset() {
	r.bytes, r.shared, r.blobs = r.bytes[:0], nil, 0
	if cap(r.bytes) > keptBytes {
		r.bytes = nil
	}
}

func appendCounted(b []byte, content string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(content))), content...)
}

func (r *writeEncoder) add(statement *Statement, args []direct.Value) {
	b := binary.AppendUvarint(appendCounted(r.bytes, statement.key), uint64(len(args)))
	for i := range args {
		switch arg := &args[i]; arg.Kind {
		case direct.KindNull:
			b = append(b, tagNull)
		case direct.KindInteger:
			b = binary.AppendUvarint(append(b, tagInteger), uint64(arg.Number))
		case direct.KindReal:
			b = binary.AppendUvarint(append(b, tagReal), uint64(arg.Number))
		case direct.KindText:
			b = appendCounted(append(b, tagText), arg.Content)
		case direct.KindBlob:
			b = r.appendBlob(b, arg.Content)
		}
	}
	r.bytes = b
}

func (r *writeEncoder) appendBlob(b []byte, blob string) []byte {
	if len(blob) < sharedBytes {
		return appendCounted(append(b, tagBlob), blob)
	}
	// The bytes are compared too, because a transaction can outlast a batch, and the memory may have been reused since.
	identity := blobIdentity{unsafe.StringData(blob), len(blob)}
	if earlier, seen := r.shared[identity]; seen && string(b[earlier.end-len(blob):earlier.end]) == blob {
		return binary.AppendUvarint(append(b, tagSameBlob), uint64(earlier.number))
	}
	if r.shared == nil {
		r.shared = map[blobIdentity]sharedBlob{}
	}
	b = appendCounted(append(b, tagBlob), blob)
	r.shared[identity] = sharedBlob{r.blobs, len(b)}
	r.blobs++
	return b
}

var errMalformed = errors.New("the writes are malformed")

// writeDecoder is the reverse of writeEncoder. After an error it reads nothing.
type writeDecoder struct {
	rest   []byte
	shared [][]byte
	err    error
}

func (p *writeDecoder) fail() { p.rest, p.err = nil, errMalformed }

func (p *writeDecoder) number() uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 {
		p.fail()
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

func (p *writeDecoder) counted() (content []byte) {
	if n := p.number(); n > uint64(len(p.rest)) {
		p.fail()
	} else {
		content, p.rest = p.rest[:n], p.rest[n:]
	}
	return content
}

func (p *writeDecoder) value() direct.Value {
	switch p.number() {
	case tagNull:
		return direct.Value{}
	case tagInteger:
		return direct.Integer(int64(p.number()))
	case tagReal:
		return direct.Real(math.Float64frombits(p.number()))
	case tagText:
		return direct.Text(string(p.counted()))
	case tagBlob:
		blob := p.counted()
		if len(blob) >= sharedBytes {
			p.shared = append(p.shared, blob)
		}
		return direct.Blob(blob)
	case tagSameBlob:
		if n := p.number(); n < uint64(len(p.shared)) {
			return direct.Blob(p.shared[n])
		}
	}
	p.fail()
	return direct.Value{}
}

// decodeWrites calls write with each encoded statement, and stops at the first error.
func decodeWrites(writes []byte, write func(*Statement, []direct.Value) error) error {
	p := writeDecoder{rest: writes}
	var args []direct.Value
	for len(p.rest) > 0 {
		name := p.counted()
		args = args[:0]
		for n := p.number(); n > 0 && p.err == nil; n-- {
			args = append(args, p.value())
		}
		statement := statements[string(name)]
		if p.err != nil {
			return p.err
		} else if statement == nil {
			return fmt.Errorf("a later version of coney wrote it, with the statement %.64q; run that version", name)
		}
		if err := write(statement, args); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
