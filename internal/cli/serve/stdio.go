package serve

import (
	"errors"
	"io"
	"time"
)

// stdioCloseTimeout is how long the parent process has to read the last output.
const stdioCloseTimeout = 5 * time.Second

// stdio is standard input and output as a connection. Closing it interrupts a read or a write, which closing the real
// files would not do. The copying goroutines may then stay blocked until the process ends.
type stdio struct {
	*io.PipeReader
	out    *io.PipeWriter
	copied chan struct{}
}

func newStdio(in io.Reader, out io.Writer) *stdio {
	inReader, inWriter := io.Pipe()
	outReader, outWriter := io.Pipe()
	s := &stdio{PipeReader: inReader, out: outWriter, copied: make(chan struct{})}
	go func() {
		_, err := io.Copy(inWriter, in)
		inWriter.CloseWithError(err)
	}()
	go func() {
		defer close(s.copied)
		_, err := io.Copy(out, outReader)
		outReader.CloseWithError(err)
	}()
	return s
}

func (s *stdio) Write(b []byte) (int, error) { return s.out.Write(b) }

func (s *stdio) Close() error {
	err := errors.Join(s.PipeReader.Close(), s.out.Close())
	select {
	case <-s.copied:
	case <-time.After(stdioCloseTimeout):
	}
	return err
}
