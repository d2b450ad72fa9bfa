package rabbitstream

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"sync"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// compression is how a sub-batch is compressed. Each kind uses its format for streams, and not that for single blocks.
type compression uint8

const (
	uncompressed compression = iota
	gzipCompression
	snappyCompression
	lz4Compression
	zstdCompression
)

// zstdDecoder is shared by all connections. It decodes into the caller's buffer, and never beyond its capacity.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
})

// expand returns a decompressed copy of data, which must be at most limit bytes.
func (c compression) expand(data []byte, limit int) (_ []byte, err error) {
	var reader io.Reader
	switch source := bytes.NewReader(data); c {
	case uncompressed:
		return bytes.Clone(data), nil
	case gzipCompression:
		if reader, err = gzip.NewReader(source); err != nil {
			return nil, err
		}
	case snappyCompression:
		reader = snappy.NewReader(source)
	case lz4Compression:
		reader = lz4.NewReader(source)
	case zstdCompression:
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		expanded, err := decoder.DecodeAll(data, make([]byte, 0, limit))
		return fitted(expanded), err
	default:
		return nil, fmt.Errorf("compression %d is unknown", c)
	}
	expanded := bytes.NewBuffer(make([]byte, 0, limit+bytes.MinRead))
	if n, err := expanded.ReadFrom(io.LimitReader(reader, int64(limit)+1)); err != nil {
		return nil, err
	} else if n > int64(limit) {
		return nil, fmt.Errorf("it is larger than the %d bytes that it declares", limit)
	}
	return fitted(expanded.Bytes()), nil
}

// fitted returns b in memory of about its own size. The broker keeps messages in memory by their sizes, so a sub-batch
// that declares more than it holds must not keep the rest.
func fitted(b []byte) []byte {
	if cap(b) > 2*len(b) {
		return bytes.Clone(b)
	}
	return b
}
