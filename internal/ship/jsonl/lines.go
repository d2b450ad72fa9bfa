package jsonl

import "bytes"

// lineSplitter ends a line at LF, CRLF or CR. It also accepts CRCRLF, which results from converting line ends twice. It
// returns a line at the first byte of its end, so that a line from a pipe does not wait for the next.
type lineSplitter struct {
	afterCR  bool // the last line ended in CR, and the rest of its end may follow
	searched int  // how much of the current line is known to have no end
}

// split is a [bufio.SplitFunc].
func (s *lineSplitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if s.afterCR {
		switch {
		case bytes.HasPrefix(data, []byte("\n")):
			advance = 1
		case bytes.HasPrefix(data, []byte("\r\n")):
			advance = 2
		case !atEOF && (len(data) == 0 || string(data) == "\r"):
			return 0, nil, nil
		}
		s.afterCR, data = false, data[advance:]
	}
	end := bytes.IndexAny(data[s.searched:], "\r\n")
	switch {
	case end >= 0:
		end += s.searched
		s.afterCR, s.searched = data[end] == '\r', 0
		return advance + end + 1, data[:end], nil
	case atEOF && len(data) > 0:
		s.searched = 0
		return advance + len(data), data, nil
	}
	s.searched = len(data)
	return advance, nil, nil
}
