package web

import (
	"net/http"
)

// answer is a body of any length, which is sent as it is made and as fast as the client reads it.
type answer struct {
	request     *request
	contentType string
	// unsent is the end of the body so far. Append to it, and call send now and then.
	unsent  []byte
	started bool
}

// stream answers with the body that write makes. An error before the first piece has left is answered as
// usual. After that the connection is cut, so that the client cannot take a part for the whole.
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

// Write appends to the body, and never fails for a short one.
func (a *answer) Write(b []byte) (int, error) {
	a.unsent = append(a.unsent, b...)
	return len(b), a.send()
}

// send waits for the client to take what is unsent, once that is enough to be worth a write.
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

// inTurn runs the work on one slice of a long answer, which must not wait for the client. Requests take turns
// at that, so that any number of them use one processor, and put one job at a time before the loop's others.
func (r *request) inTurn(work func() error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
		return work()
	case <-r.Context().Done():
		return r.Context().Err()
	}
}

// inPieces calls next, in turn, until it says that there is no more. next appends to the body.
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
