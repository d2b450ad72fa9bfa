package outbox

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/coney/coney/internal/core"
)

const (
	// The pause between passes that publish nothing doubles from shortestRetry to longestRetry.
	shortestRetry = 10 * time.Millisecond
	longestRetry  = 5 * time.Second
	// restFactor is how many times longer than a fruitless pass the pause after it is, at least.
	restFactor = 20
	// firstPageRows is small because most passes end at the first row that waits for a queue.
	firstPageRows = 4
)

// retries is the state of the passes over the held rows. A quick pass tries only the first rows that wait for each
// queue. A thorough pass tries every row, in case the app has corrected or deleted some.
type retries struct {
	hasHeld        bool // false only if no row is held
	mayBeCorrected bool // the app has written since the last thorough pass began
	due            time.Time
	thoroughDue    time.Time
	backoff        time.Duration
	pass           *pass // nil between passes
}

type pass struct {
	isThorough bool
	after      core.HeldRow
	pageRows   int
	sawHeld    bool
	published  bool
	spent      time.Duration
}

// trySoon is called when a row has been held.
func (r *retries) trySoon() {
	if r.pass != nil {
		r.pass.sawHeld = true
	}
	if soon := time.Now().Add(shortestRetry); !r.hasHeld || soon.Before(r.due) {
		r.due = soon
	}
	r.hasHeld, r.backoff = true, 0
}

func (r *retries) begin(isThorough bool) {
	r.pass = &pass{isThorough: isThorough, pageRows: firstPageRows}
	if isThorough {
		r.mayBeCorrected = false
	} else {
		r.pass.skipLine("")
		r.pass.sawHeld = true // it cannot tell, since it skips rows
	}
}

// skipLine passes over the rest of the rows that wait for the same thing.
func (p *pass) skipLine(waitsFor string) {
	p.after, p.pageRows = core.HeldRow{WaitsFor: waitsFor, ID: math.MaxInt64, Token: math.MaxInt64}, firstPageRows
}

func (r *retries) end() {
	p, now := r.pass, time.Now()
	r.pass, r.hasHeld = nil, p.sawHeld
	if p.isThorough {
		r.thoroughDue = now.Add(max(time.Second, restFactor*p.spent))
	}
	if p.published {
		r.backoff, r.due = 0, now
		r.mayBeCorrected = true // only a thorough pass can find that no row is left
		return
	}
	r.backoff = min(max(2*r.backoff, shortestRetry), longestRetry)
	r.due = now.Add(r.backoff)
	if !p.isThorough {
		r.due = now.Add(max(r.backoff, restFactor*p.spent))
	}
}

// retryAll makes a whole thorough pass.
func (m *mover) retryAll(ctx context.Context) (err error) {
	if !m.retries.hasHeld {
		return nil
	}
	m.retries.begin(true)
	for more := true; more && err == nil; {
		if ctx.Err() != nil {
			return errClosed
		}
		more, err = m.retrySome(ctx)
	}
	return err
}

// retrySome tries the next page of held rows, and reports whether the pass goes on.
func (m *mover) retrySome(ctx context.Context) (more bool, err error) {
	r, began := &m.retries, time.Now()
	if r.pass == nil {
		r.begin(r.mayBeCorrected && !began.Before(r.thoroughDue))
	}
	p := r.pass
	held, err := m.outbox.Held(p.after, p.pageRows)
	if err != nil {
		return false, err
	}
	if len(held) == 0 {
		r.end()
		return false, nil
	}
	err = m.retryPage(ctx, p, held)
	p.spent += time.Since(began)
	return err == nil, err
}

func (m *mover) retryPage(ctx context.Context, p *pass, held []core.HeldRow) error {
	var rows []core.OutboxRow
	var found, gone []core.HeldRow
	read := 0
	for bytes := 0; read < len(held) && bytes < pageBytes; read++ {
		row, size, err := m.file.heldRow(ctx, held[read])
		if errors.Is(err, sql.ErrNoRows) {
			gone = append(gone, held[read])
			continue
		} else if err != nil {
			return err
		}
		rows, found, bytes = append(rows, row), append(found, held[read]), bytes+size
	}
	published, err := m.outbox.Retry(rows, gone)
	if err != nil {
		return err
	}
	m.notePublished(rows, published)
	p.after, p.pageRows = held[read-1], min(2*p.pageRows, pageRows)
	if len(published) < len(rows) {
		p.after = found[len(published)-1]
	}
	p.published = p.published || len(gone) > 0
	for _, isPublished := range published {
		p.published, p.sawHeld = p.published || isPublished, p.sawHeld || !isPublished
	}
	if last := len(published) - 1; last >= 0 && !published[last] && !p.isThorough && found[last].WaitsFor == p.after.WaitsFor {
		p.skipLine(p.after.WaitsFor)
	}
	return nil
}
