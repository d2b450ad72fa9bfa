package web

import (
	"net/http"
)

// answer is a response body of any length. It is sent while it is being built, as fast as the client reads it.
type answer struct {
	request     *request
	contentType string
	// unsent is the part of the body that has not been sent. Append to it, and call send regularly.
	unsent  []byte
	started bool
}

// stream responds with the body that write builds. An error before the first piece is sent gets a normal error
// response. After a later error the connection is cut, so that the client cannot mistake a partial body for a whole
// one.
func (r *request) stream(contentType string, write func(*answer) error) error {
	a := &answer{request: r, contentType: contentType}
	err := write(a)
	if err == nil {
		err = a.flush()
	}
	if err != nil && a.started {
		panic(http.ErrAbortHandler)
	}
	return err
}

// Write appends to the body. It can fail only when the body is long enough to be sent.
func (a *answer) Write(b []byte) (int, error) {
	a.unsent = append(a.unsent, b...)
	return len(b), a.send()
}

// send writes the unsent bytes to the client, if there are at least pieceBytes of them.
func (a *answer) send() error {
	if len(a.unsent) < pieceBytes {
		return nil
	}
	return a.flush()
}

func (a *answer) flush() error {
	if !a.started {
		a.started = true
		a.request.w.Header().Set("Content-Type", a.contentType)
	}
	_, err := a.request.Write(a.unsent)
	a.unsent = a.unsent[:0]
	return err
}

// inTurn runs work, which builds one slice of a long answer and must not wait for the client. Only one request runs
// such work at a time. So any number of requests together use one processor, and have one job in the loop's queue.
func (r *request) inTurn(work func() error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
		return work()
	case <-r.Context().Done():
		return r.Context().Err()
	}
}

// inPieces calls next through inTurn until next reports that there is no more. next appends to the body.
func (a *answer) inPieces(next func() (more bool, err error)) error {
	for more := true; more; {
		err := a.request.inTurn(func() (err error) {
			more, err = next()
			return err
		})
		if err == nil {
			err = a.send()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
