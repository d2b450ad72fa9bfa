package password

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"runtime"
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

const (
	// After a failed login, the next attempt for that user from that address waits for firstDelay. The delay doubles
	// with each failure, up to longestDelay, and is forgotten after a minute without failures.
	firstDelay    = 100 * time.Millisecond
	longestDelay  = 3200 * time.Millisecond
	failureMemory = time.Minute
	// An attempt is refused at once if it could wait longer than longestWait, or if its address has attempts in
	// progress for maxNames users.
	longestWait = 10 * time.Second
	maxNames    = 256
)

// ErrWrong is a password that does not match.
var ErrWrong = errors.New("wrong password")

var errTooMany = fault.New(message.ErrLimit, "too many logins from this address are waiting or have failed; try again later")

type digest [sha256.Size]byte

// turn limits how many goroutines do something at once. They take their turns in the order in which they arrive.
type turn chan struct{}

func (t turn) take(ctx context.Context, work func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Guard limits how often the slow hash is computed. It is safe for concurrent use.
type Guard struct {
	key     []byte
	hashing turn

	mu       sync.Mutex
	sources  map[string]*source
	attempts map[userAtAddress]*attempts
	sweepAt  int
}

// source is an address with attempts in progress. It gets one hash at a time, so that other addresses get their share.
type source struct {
	turn  turn
	names int
}

type userAtAddress struct{ from, user string }

// attempts is the state of a user and an address with attempts in progress, or with a recent failure.
type attempts struct {
	turn    turn
	waiting int
	delay   time.Duration
	failed  time.Time
}

func (r *attempts) isStale() bool { return r.waiting == 0 && time.Since(r.failed) >= failureMemory }

// NewGuard returns a Guard that leaves half the processors to other work.
func NewGuard() *Guard {
	return &Guard{
		key: []byte(rand.Text()), hashing: make(turn, min(max(runtime.GOMAXPROCS(0)/2, 1), 4)),
		sources: map[string]*source{}, attempts: map[userAtAddress]*attempts{},
	}
}

// Hash returns a new hash of a password, in the form that the file keeps.
func (g *Guard) Hash(ctx context.Context, password string) (text string, err error) {
	err = g.hashing.take(ctx, func() error {
		text = newHash(password)
		return nil
	})
	return text, err
}

func (g *Guard) digest(h *Hash, password string) *digest {
	mac := hmac.New(sha256.New, g.key)
	mac.Write(h.salt)
	mac.Write([]byte(password))
	return new(digest(mac.Sum(nil)))
}

func (g *Guard) knows(h *Hash, password string) bool {
	return h != nil && h.known.Load() != nil && hmac.Equal(h.known.Load()[:], g.digest(h, password)[:])
}

// Try begins a check of a user's password from an address, and does not block. If both results are nil
// the password is right. Otherwise, unless there is an error, the caller must call finish, once.
func (g *Guard) Try(from, user string, h *Hash, password string) (finish func(context.Context) error, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c := userAtAddress{from, user}
	r, s := g.attempts[c], g.sources[from]
	if r != nil && r.isStale() {
		r = nil
	}
	switch {
	case r == nil && g.knows(h, password): // after other attempts, a quick answer would let a guesser skip the delay
		return nil, nil
	case r != nil && time.Since(r.failed) < r.delay && time.Duration(r.waiting)*r.delay >= longestWait,
		s != nil && s.names >= maxNames:
		return nil, errTooMany
	case r == nil:
		g.sweep()
		r = &attempts{turn: make(turn, 1)}
		g.attempts[c] = r
	}
	if s == nil {
		s = &source{turn: make(turn, 1)}
		g.sources[from] = s
	}
	r.waiting++
	if r.waiting == 1 {
		s.names++
	}
	return func(ctx context.Context) error {
		defer g.leave(c, r, s)
		return r.turn.take(ctx, func() error { return g.check(ctx, r, s, h, password) })
	}, nil
}

func (g *Guard) check(ctx context.Context, r *attempts, s *source, h *Hash, password string) error {
	// Only the goroutine that has r's turn writes r.delay and r.failed, so they can be read without the mutex.
	if wait := r.delay - time.Since(r.failed); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if g.knows(h, password) {
		return nil
	}
	return s.turn.take(ctx, func() error {
		return g.hashing.take(ctx, func() error {
			if h.matches(password) {
				h.known.Store(g.digest(h, password))
				return nil
			}
			g.mu.Lock()
			defer g.mu.Unlock()
			r.failed, r.delay = time.Now(), min(max(2*r.delay, firstDelay), longestDelay)
			return ErrWrong
		})
	})
}

func (g *Guard) leave(c userAtAddress, r *attempts, s *source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.waiting--
	if r.waiting > 0 {
		return
	}
	s.names--
	if s.names == 0 {
		delete(g.sources, c.from)
	}
	if r.isStale() {
		delete(g.attempts, c)
	}
}

// sweep forgets old failures whenever the map has doubled. The map stays small, since each failure costs a slow hash.
func (g *Guard) sweep() {
	if len(g.attempts) >= g.sweepAt {
		maps.DeleteFunc(g.attempts, func(_ userAtAddress, r *attempts) bool { return r.isStale() })
		g.sweepAt = 2*len(g.attempts) + 64
	}
}
