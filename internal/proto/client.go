package proto

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// ErrLost means that the connection can no longer be used. A command that has no reply yet may or may not have run.
var ErrLost = errors.New("the connection was lost")

// ErrShuttingDown is the ErrLost of a broker that has announced its shutdown.
var ErrShuttingDown = fmt.Errorf("%w: the broker is shutting down", ErrLost)

var errOtherProtocol = fmt.Errorf("%w: the server does not speak coney's line protocol", ErrLost)

// Kind says what a received frame is.
type Kind string

// The kinds of frame. A newer broker may push others.
const (
	// Reply answers a command, with success or with an error.
	Reply Kind = "OK"
	// Item is an item of a list, in line framing. The items come before their Reply.
	Item    Kind = "ITEM"
	Message Kind = "MSG"
	Notice  Kind = "NOTICE"
)

// Client is one connection to a broker. One goroutine may send while another receives.
type Client struct {
	// Conn is the socket. A caller may write commands to it that it has encoded itself.
	Conn net.Conn
	// MaxFrameBytes bounds a line or a body that the broker sends.
	MaxFrameBytes int
	// MaxMessageBytes is the largest body that the broker accepts. Greet sets it.
	MaxMessageBytes int
	// LinkVersion is the newest version of LINK that the broker knows, or 0. Greet sets it.
	LinkVersion int
	// ShuttingDown is set when the broker announces its shutdown. Yielding is also set if the broker
	// is handing its file to a server or an app.
	ShuttingDown, Yielding bool

	// Frame is the last frame received, if it was a line. Receive reuses its lists, but not its Body.
	Frame Frame
	// Object is the last frame received if it was JSON, and otherwise "".
	Object jsonx.Raw

	input    *bufio.Reader
	json     bool
	answered bool // a frame has been received, so the server speaks this protocol
}

// NewClient returns a client that sends its requests as JSON if json is true, and otherwise as lines.
func NewClient(conn net.Conn, json bool) *Client {
	return &Client{Conn: conn, MaxFrameBytes: math.MaxInt32, input: bufio.NewReaderSize(conn, 64<<10), json: json}
}

// Close closes the connection. Any goroutine may call it, and a Receive that is waiting then returns ErrLost.
func (c *Client) Close() error { return c.Conn.Close() }

func lost(cause error) error { return fmt.Errorf("%w: %w", ErrLost, cause) }

// Greet checks that a broker answers, and logs in unless login is nil.
func (c *Client) Greet(login *url.Userinfo) error {
	if err := c.Call(Request{Verb: "HELLO"}, nil); err != nil {
		return err
	}
	c.MaxMessageBytes, _ = strconv.Atoi(c.Option("max-message-bytes"))
	c.LinkVersion, _ = strconv.Atoi(c.Option("link"))
	if login == nil {
		return nil
	}
	password, _ := login.Password()
	return c.Call(Request{Verb: "AUTH", Args: []string{login.Username(), password}, ArgNames: []string{"user", "password"}}, nil)
}

// UseVhost moves the connection to a vhost.
func (c *Client) UseVhost(name string) error {
	return c.Call(Request{Verb: "VHOST", Args: []string{name}, ArgNames: []string{"name"}}, nil)
}

// Send writes a request, and does not wait for its reply.
func (c *Client) Send(r Request) error {
	var b []byte
	if c.json {
		b = r.appendObject(nil)
	} else {
		b = r.AppendHead(nil)
	}
	if _, err := c.Conn.Write(append(b, '\n')); err != nil {
		return lost(err)
	}
	return nil
}

// Call sends a request and then calls AwaitReply.
func (c *Client) Call(r Request, item func(*Frame)) error {
	// A broker that is shutting down may have closed its side already. Its last frames then say why.
	sendErr := c.Send(r)
	if err := c.AwaitReply(item); err != nil {
		return err
	}
	return sendErr
}

// AwaitReply reads up to the next reply, and returns the reply's error. It skips pushes. If item is not nil,
// it is called for each Item.
func (c *Client) AwaitReply(item func(*Frame)) error {
	for {
		kind, err := c.Receive()
		if err != nil || kind == Reply {
			return err
		}
		if kind == Item && item != nil {
			item(&c.Frame)
		}
	}
}

// Receive reads one frame into Frame or Object. It returns an error for an error reply, and for a notice that
// the connection is closed or a consumer is cancelled.
func (c *Client) Receive() (kind Kind, err error) {
	c.Object = ""
	// No frame is shorter than this. Another protocol's answer may have no line end to wait for.
	start, err := c.input.Peek(len("OK\n"))
	switch {
	case err != nil:
		return "", lost(err)
	case c.json && start[0] == '{': // the broker sends lines until it has seen a JSON command
		kind, err = c.receiveObject()
	case string(start) == "ERR":
		kind, err = c.receiveErrorLine()
	case !c.answered && !slices.Contains([]string{"OK\n", "OK ", "ITE", "NOT"}, string(start)):
		return "", errOtherProtocol
	default:
		kind, err = c.receiveLine()
	}
	c.answered = true
	if kind == Notice {
		err = c.noteNotice()
	}
	if c.ShuttingDown && errors.Is(err, message.ErrClosed) {
		err = ErrShuttingDown
	}
	return kind, err
}

func (c *Client) noteNotice() error {
	switch c.Word(0, "notice") {
	case "shutdown":
		c.ShuttingDown, c.Yielding = true, c.Option("yielding") != ""
	case "closed", "cancelled":
		return fault.FromCode(c.Option("code"), c.Option("message"))
	}
	return nil
}

func (c *Client) receiveObject() (Kind, error) {
	line, err := c.readLine()
	if err != nil {
		return "", err
	}
	c.Object = jsonx.Raw(line)
	for name, value := range c.Object.Members() {
		switch {
		case name == "op":
			return Kind(strings.ToUpper(value.Text())), nil
		case name == "ok" && value == "false":
			return Reply, fault.FromCode(c.Option("code"), c.Option("message"))
		case name == "ok":
			return Reply, nil
		}
	}
	return "", nil
}

// receiveErrorLine reads "ERR code text", whose text is a sentence and not words and options.
func (c *Client) receiveErrorLine() (Kind, error) {
	line, err := c.readLine()
	if err != nil {
		return "", err
	}
	code, text, _ := strings.Cut(strings.TrimPrefix(string(line), "ERR "), " ")
	return Reply, fault.FromCode(code, text)
}

func (c *Client) receiveLine() (Kind, error) {
	line, err := c.readLine()
	if err != nil {
		return "", err
	}
	c.Frame.Reset()
	head, body, count := SplitLine(line)
	// A delivery has an option for each header, so it may have more options than a command.
	if err := c.Frame.parseHead(head, math.MaxInt); errors.Is(err, message.ErrTooLarge) {
		return "", fmt.Errorf("the broker's answer cannot be read: %w", err)
	} else if err != nil {
		return "", lost(err)
	}
	if count == "" {
		c.Frame.Body = bytes.Clone(body)
	} else if c.Frame.Body, err = c.readCountedBody(count); err != nil {
		return "", err
	}
	return Kind(c.Frame.Verb), nil
}

func (c *Client) frameTooLong() error {
	return fmt.Errorf("%w: the server sent a frame of more than %d bytes", ErrLost, c.MaxFrameBytes)
}

// readLine returns a line without its end. The line is valid until the next read.
func (c *Client) readLine() ([]byte, error) {
	var long []byte // the start of a line that is longer than the buffer
	for {
		part, err := c.input.ReadSlice('\n')
		switch {
		case len(part) > c.MaxFrameBytes-len(long):
			return nil, c.frameTooLong()
		case errors.Is(err, bufio.ErrBufferFull):
			long = append(long, part...)
		case err != nil:
			return nil, lost(err)
		case long == nil:
			return part[:len(part)-1], nil
		default:
			return append(long, part[:len(part)-1]...), nil
		}
	}
}

// readCountedBody reads the bytes that a {N} has announced, and the line end after them.
func (c *Client) readCountedBody(count string) ([]byte, error) {
	size, err := strconv.Atoi(count)
	if err != nil || size > c.MaxFrameBytes {
		return nil, c.frameTooLong()
	}
	const firstPiece = 1 << 20
	body := []byte{}
	for len(body) < size {
		have := len(body)
		piece := min(size-have, max(have, firstPiece))
		body = slices.Grow(body, piece)[:have+piece]
		if _, err := io.ReadFull(c.input, body[have:]); err != nil {
			return nil, lost(err)
		}
	}
	rest, err := c.readLine()
	if len(rest) > 0 {
		err = fmt.Errorf("%w: the server sent a body that is longer than its {N} says", ErrLost)
	}
	return body, err
}

// Option returns the text of an option of the last frame, or "".
func (c *Client) Option(name string) string {
	if c.Object != "" {
		return c.Object.Get(name).Text()
	}
	return c.Frame.Option(name)
}

// Word returns a field of the last frame, or "". A line has the field at an index among its words, and JSON
// has it under a name.
func (c *Client) Word(index int, name string) string {
	if c.Object != "" {
		return c.Option(name)
	}
	if index < len(c.Frame.Words) {
		return c.Frame.Words[index]
	}
	return ""
}

// Input returns what follows the last frame, for a connection that goes on in another framing.
func (c *Client) Input() io.Reader { return c.input }

// Idle reports whether no input is buffered, so that Receive would have to read from the socket.
func (c *Client) Idle() bool { return c.input.Buffered() == 0 }
