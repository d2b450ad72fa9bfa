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
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// anonymousBytes is how much of a body is read before the client's login is checked.
	anonymousBytes = 4 << 10
	// pieceBytes is how much must be read or written within each frame timeout.
	pieceBytes = 64 << 10
	// maxSettingsBytes limits a request body that is neither a message nor definitions.
	maxSettingsBytes = 1 << 20
)

// withBody reads the request's body and passes it to use. The body's memory is taken from the input budget as it
// arrives.
func (r *request) withBody(limit int, use func([]byte) error) error {
	tooLarge := fault.New(message.ErrTooLarge, "the body is larger than the limit of %d bytes", limit)
	if r.ContentLength > int64(limit) {
		return tooLarge
	}
	input, claim, taken := &r.coreBroker.Budget().Input, new(budget.Claim), 0
	defer func() { input.Give(claim, taken) }()
	body, control := []byte{}, http.NewResponseController(r.w)
	for piece := min(anonymousBytes, limit+1); ; piece = min(pieceBytes, limit+1-len(body)) {
		_ = control.SetReadDeadline(r.deadline()) // an app's own server may not support deadlines
		body = slices.Grow(body, piece)
		n, err := reader.ReadPiece(r.Body, body[len(body):len(body)+piece])
		body = body[:len(body)+n]
		switch {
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

// awaitMemory takes pieceBytes from the input budget. Before the first piece it checks the client's login.
func (r *request) awaitMemory(claim *budget.Claim, first bool) error {
	if first {
		if err := r.do(func(*store.Tx, *core.Session) error { return nil }); err != nil {
			return err
		}
	}
	input := &r.coreBroker.Budget().Input
	if input.TryTake(claim, pieceBytes) {
		return nil
	}
	ctx, cancel := context.WithDeadline(r.coreBroker.Closing(), r.deadline())
	defer cancel()
	if !input.Take(claim, pieceBytes, ctx.Done()) {
		return fault.New(message.ErrLimit, "the broker has no memory for this body now")
	}
	return nil
}

// deadline returns the time by which the next piece must have been transferred. It is sooner while other clients wait
// for memory.
func (r *request) deadline() time.Time {
	limits := &r.coreBroker.Config().Limits
	if r.coreBroker.Budget().Input.Wanted() {
		return time.Now().Add(limits.StallTimeout())
	}
	return time.Now().Add(limits.FrameTimeout)
}

// decode reads a small JSON body. An empty body gives the zero value.
func decode[T any](r *request) (value T, err error) {
	err = r.withBody(maxSettingsBytes, func(body []byte) (err error) {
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
		_ = control.SetWriteDeadline(r.deadline()) // an app's own server may not support deadlines
		n, err = r.w.Write(b[written:min(written+pieceBytes, len(b))])
		written += n
	}
	return written, err
}

func (r *request) write(status int, contentType string, body []byte) {
	r.w.Header().Set("Content-Type", contentType)
	r.w.WriteHeader(status)
	_, _ = r.Write(body) // a failure means that the client has gone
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
