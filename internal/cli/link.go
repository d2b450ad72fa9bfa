package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/message"
)

// link is a connection to the file's holder.
type link struct {
	net.Conn
	decoder  native.Decoder
	frame    native.Frame
	object   jsonx.Raw // the last frame if it was JSON, or ""
	json     bool
	maxBody  int
	own      bool // this process is the holder
	leaving  bool // the holder has said that it is shutting down
	yielding bool // to a server or an app
}

// errLinkLost is a holder that has gone. The command goes on through the next.
var errLinkLost = errors.New("the connection to the broker was lost")

func newLink(socket net.Conn, json bool) *link {
	return &link{Conn: socket, decoder: native.Decoder{Reader: conn.NewReader(socket), MaxBody: math.MaxInt32 / 2}, json: json}
}

// appendHead appends a request as a line, up to where its body would start.
func (r request) appendHead(b []byte) []byte {
	b = append(b, r.verb...)
	for _, arg := range r.args {
		b = native.AppendWord(b, arg)
	}
	for _, p := range r.options {
		b = native.AppendOption(b, p.Name, p.Text)
	}
	return b
}

func (l *link) send(r request) error {
	if !l.json {
		return l.write(append(r.appendHead(nil), '\n'))
	}
	b := option.AppendMembers([]byte{'{'}, option.Pair{Name: "op", Text: r.verb})
	for i, name := range native.Lookup(r.verb).Args {
		b = option.AppendMembers(b, option.Pair{Name: name, Text: r.args[i]})
	}
	return l.write(append(option.AppendMembers(b, r.options...), '}', '\n'))
}

func (l *link) write(b []byte) error {
	if _, err := l.Write(b); err != nil {
		return errLinkLost
	}
	return nil
}

// The kinds of frame that a client receives.
const (
	replyFrame   = "OK"
	messageFrame = "MSG"
	noticeFrame  = "NOTICE"
)

// receive reads a frame, and returns its kind. An error reply is returned as the error.
func (l *link) receive() (kind string, err error) {
	// Until the broker has read a command it cannot know the framing, and what it says comes as lines.
	if start, _ := l.decoder.Reader.Peek(1); string(start) == "{" {
		kind, err = l.receiveObject()
	} else {
		l.object = ""
		kind, err = l.receiveLine()
	}
	if kind == noticeFrame {
		switch l.word(0, "notice") {
		case "shutdown":
			l.leaving, l.yielding = true, l.get("yielding") != ""
		case "closed", "cancelled":
			err = fault.FromCode(l.get("code"), l.get("message"))
		}
	}
	if errors.Is(err, message.ErrClosed) && l.leaving {
		err = errLinkLost
	}
	return kind, err
}

func (l *link) receiveObject() (string, error) {
	line, err := l.decoder.Reader.ReadLine(math.MaxInt32)
	if err != nil {
		return "", errLinkLost
	}
	l.object = jsonx.Raw(line)
	for name, value := range l.object.Members() {
		switch {
		case name == "op":
			return strings.ToUpper(value.Text()), nil
		case name == "ok" && value == "false":
			return replyFrame, fault.FromCode(l.get("code"), l.get("message"))
		case name == "ok":
			return replyFrame, nil
		}
	}
	return "", nil
}

func (l *link) receiveLine() (string, error) {
	r := l.decoder.Reader
	if start, err := r.Peek(len("OK\n")); err == nil && string(start) == "ERR" { // its text is not words
		line, err := r.ReadLine(math.MaxInt32)
		if err != nil {
			return "", errLinkLost
		}
		code, text, _ := strings.Cut(strings.TrimPrefix(string(line), "ERR "), " ")
		return replyFrame, fault.FromCode(code, text)
	}
	if err := l.decoder.Next(&l.frame); errors.Is(err, message.ErrTooLarge) {
		return "", fmt.Errorf("the broker's answer cannot be read: %w", err)
	} else if err != nil {
		return "", errLinkLost
	}
	return l.frame.Verb, nil
}

// get returns an option of the last frame, or "".
func (l *link) get(name string) string {
	if l.object != "" {
		return l.object.Get(name).Text()
	}
	return l.frame.Option(name)
}

// word returns a field of the last frame that a line gives by its place.
func (l *link) word(place int, name string) string {
	if l.object != "" {
		return l.get(name)
	}
	if place < len(l.frame.Words) {
		return l.frame.Words[place]
	}
	return ""
}

// idle reports whether receive would have to wait.
func (l *link) idle() bool { return l.decoder.Reader.Buffered() == 0 }

// call sends a request and reads up to its reply.
func (l *link) call(r request) error {
	// A holder that is leaving may have closed its side already, and its last words say why.
	unsent := l.send(r)
	for {
		if kind, err := l.receive(); err != nil {
			return err
		} else if kind == replyFrame {
			return unsent
		}
	}
}

// without returns a JSON object without some of its members.
func without(object jsonx.Raw, names ...string) []byte {
	b := []byte{'{'}
	for name, value := range object.Members() {
		if !slices.Contains(names, name) {
			b = append(jsonx.AppendName(b, name), value...)
		}
	}
	return append(b, '}')
}
