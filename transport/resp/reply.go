package resp

import (
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/message"
)

// writer encodes replies.
type writer struct {
	out   *[]byte
	resp3 bool
}

func appendHeader(b []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(b, kind), n, 10), '\r', '\n')
}

func appendBulk(b []byte, text string) []byte {
	return append(append(appendHeader(b, '$', int64(len(text))), text...), '\r', '\n')
}

func appendID(b []byte, id message.ID) []byte {
	var room [41]byte
	text, _ := id.AppendText(room[:0])
	return append(append(appendHeader(b, '$', int64(len(text))), text...), '\r', '\n')
}

func (w *writer) raw(text string)  { *w.out = append(*w.out, text...) }
func (w *writer) ok()              { w.raw("+OK\r\n") }
func (w *writer) int(n int64)      { *w.out = appendHeader(*w.out, ':', n) }
func (w *writer) count(n int)      { w.int(int64(n)) }
func (w *writer) bulk(text string) { *w.out = appendBulk(*w.out, text) }
func (w *writer) id(id message.ID) { *w.out = appendID(*w.out, id) }
func (w *writer) array(n int)      { *w.out = appendHeader(*w.out, '*', int64(n)) }
func (w *writer) null()            { w.raw(w.choose("$-1\r\n", "_\r\n")) }
func (w *writer) nullArray()       { w.raw(w.choose("*-1\r\n", "_\r\n")) }

func (w *writer) choose(resp2, resp3 string) string {
	if w.resp3 {
		return resp3
	}
	return resp2
}

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

func (w *writer) simple(text string)    { w.raw("+" + text + "\r\n") }
func (w *writer) errorLine(text string) { w.raw("-" + oneLine.Replace(text) + "\r\n") }

func (w *writer) bool(b bool) {
	if b {
		w.int(1)
	} else {
		w.int(0)
	}
}

// aggregate writes the header of a RESP3 aggregate type, or of an array in RESP2.
func (w *writer) aggregate(kind byte, n int) {
	if !w.resp3 {
		kind = '*'
	}
	*w.out = appendHeader(*w.out, kind, int64(n))
}

func (w *writer) push(n int) { w.aggregate('>', n) }
func (w *writer) set(n int)  { w.aggregate('~', n) }

// pairs starts a map.
func (w *writer) pairs(n int) {
	if !w.resp3 {
		n *= 2
	}
	w.aggregate('%', n)
}

func (w *writer) bulks(texts []string) {
	w.array(len(texts))
	for _, text := range texts {
		w.bulk(text)
	}
}

// verbatim sends text that is meant for people.
func (w *writer) verbatim(text string) {
	if !w.resp3 {
		w.bulk(text)
		return
	}
	*w.out = appendHeader(*w.out, '=', int64(len(text)+4))
	w.raw("txt:" + text + "\r\n")
}

func (w *writer) namedInt(name string, n int64) {
	w.bulk(name)
	w.int(n)
}

func (w *writer) namedBulk(name, text string) {
	w.bulk(name)
	w.bulk(text)
}

func (w *writer) namedID(name string, id message.ID) {
	w.bulk(name)
	w.id(id)
}

// mark is a place in the output, for a header whose count is known only later.
type mark struct {
	out *[]byte
	at  int
}

func (w *writer) mark() mark { return mark{w.out, len(*w.out)} }

// header inserts a header at the mark. Marks that were made after m are no longer valid.
func (m mark) header(kind byte, n int) {
	var room [24]byte
	m.insert(appendHeader(room[:0], kind, int64(n)))
}

func (m mark) insert(b []byte) { *m.out = slices.Insert(*m.out, m.at, b...) }

// written returns how many bytes follow the mark.
func (m mark) written() int { return len(*m.out) - m.at }

// undo removes the bytes that follow the mark.
func (m mark) undo() { *m.out = (*m.out)[:m.at] }
