package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/budget"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// freeBytes is what anyone may send before the broker asks who it is.
	freeBytes = 4 << 10
	// pieceBytes must move within the frame timeout, either way.
	pieceBytes = 64 << 10
	// largestSettings bounds a body that is no message and no definitions.
	largestSettings = 1 << 20
)

// withBody runs use on the request's body, whose memory comes from the budget as it arrives.
func (r *request) withBody(limit int, use func([]byte) error) error {
	tooLarge := fault.New(message.ErrTooLarge, "the body is larger than the limit of %d bytes", limit)
	if r.ContentLength > int64(limit) {
		return tooLarge
	}
	input, claim, taken := &r.engine.Budget().Input, new(budget.Claim), 0
	defer func() { input.Give(claim, taken) }()
	body, control := []byte{}, http.NewResponseController(r.w)
	for piece := min(freeBytes, limit+1); ; piece = min(pieceBytes, limit+1-len(body)) {
		_ = control.SetReadDeadline(r.deadline()) // an app's own server may have no deadlines
		body = slices.Grow(body, piece)
		n, err := fill(r.Body, body[len(body):len(body)+piece])
		switch body = body[:len(body)+n]; {
		case len(body) > limit:
			return tooLarge
		case errors.Is(err, io.EOF):
			_ = control.SetReadDeadline(time.Time{})
			input.Give(claim, 0)
			return use(body)
		case err != nil:
			return fault.Invalid("the body did not arrive whole and in time")
		}
		if err := r.awaitMemory(claim, taken == 0); err != nil {
			return err
		}
		taken += pieceBytes
	}
}

// fill is io.ReadFull, but tells the end of a body from one that was cut short.
func fill(from io.Reader, piece []byte) (filled int, err error) {
	for filled < len(piece) && err == nil {
		var n int
		n, err = from.Read(piece[filled:])
		filled += n
	}
	return filled, err
}

func (r *request) awaitMemory(claim *budget.Claim, first bool) error {
	if first {
		if err := r.do(func(*store.Tx, *core.Session) error { return nil }); err != nil {
			return err
		}
	}
	input := &r.engine.Budget().Input
	if input.TryTake(claim, pieceBytes) {
		return nil
	}
	patience, cancel := context.WithDeadline(r.engine.Closing(), r.deadline())
	defer cancel()
	if !input.Take(claim, pieceBytes, patience.Done()) {
		return fault.New(message.ErrLimit, "the broker has no memory for this body now")
	}
	return nil
}

// deadline is nearer while others wait for memory.
func (r *request) deadline() time.Time {
	limits := &r.engine.Config().Limits
	if r.engine.Budget().Input.Wanted() {
		return time.Now().Add(limits.Patience())
	}
	return time.Now().Add(limits.FrameTimeout)
}

// decode reads a small JSON body. An empty one sets nothing.
func decode[T any](r *request) (value T, err error) {
	err = r.withBody(largestSettings, func(body []byte) (err error) {
		if len(body) > 0 {
			value, err = rabbit.Decode[T](body)
		}
		return err
	})
	return value, err
}

// Write sends a response in pieces, and gives up on a client that does not read.
func (r *request) Write(b []byte) (written int, err error) {
	control := http.NewResponseController(r.w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // As below.
	for written < len(b) && err == nil {
		var n int
		_ = control.SetWriteDeadline(r.deadline()) // an app's own server may have no deadlines
		n, err = r.w.Write(b[written:min(written+pieceBytes, len(b))])
		written += n
	}
	return written, err
}

func (r *request) write(status int, contentType string, body []byte) {
	r.w.Header().Set("Content-Type", contentType)
	r.w.WriteHeader(status)
	_, _ = r.Write(body) // no one is left to tell
}

// formFile returns the part named file if the body is a form, as curl -F sends it, and otherwise the body.
func formFile(r *http.Request, body []byte) []byte {
	_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if parameters["boundary"] == "" {
		return body
	}
	for form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); ; {
		part, err := form.NextPart()
		if err != nil {
			return body
		} else if text, err := io.ReadAll(part); err == nil && part.FormName() == "file" {
			return text
		}
	}
}
