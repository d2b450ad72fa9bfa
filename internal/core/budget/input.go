package budget

import (
	"slices"
	"sync"
)

// Input is the memory of large commands, from their first bytes to their commit. It is taken as the bytes arrive, so a
// declared length reserves nothing. Half-read commands could then use it all up and wait for each other forever. To
// prevent that, one claim at a time gets a permit to exceed the limit and finish its command.
type Input struct {
	mu      sync.Mutex
	limit   int
	held    int
	permit  *Claim
	waiting []*Claim
}

// Claim identifies one connection to Input, and is its place in the waiting line.
type Claim struct {
	wanted  int
	granted chan struct{}
}

// TryTake takes n bytes if that needs no wait. It does not overtake claims that are waiting, unless c holds the permit.
func (in *Input) TryTake(c *Claim, n int) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.permit != c && (len(in.waiting) > 0 || in.held+n > in.limit) {
		return false
	}
	in.held += n
	return true
}

// Take waits in line for n bytes. It takes nothing, and returns false, if cancel is closed first.
func (in *Input) Take(c *Claim, n int, cancel <-chan struct{}) bool {
	in.mu.Lock()
	c.wanted, c.granted = n, make(chan struct{})
	in.waiting = append(in.waiting, c)
	in.grant()
	in.mu.Unlock()
	select {
	case <-c.granted:
		return true
	case <-cancel:
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	i := slices.Index(in.waiting, c)
	if i >= 0 {
		in.waiting = slices.Delete(in.waiting, i, i+1)
		in.grant()
	}
	return i < 0
}

// Give returns n bytes. finished, if not nil, is a claim that has stopped reading its command, and so gives up the
// permit if it holds it.
func (in *Input) Give(finished *Claim, n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.held -= n
	if in.permit == finished {
		in.permit = nil
	}
	in.grant()
}

// grant serves the waiting claims in order, for as long as there is memory or the permit is free.
func (in *Input) grant() {
	for len(in.waiting) > 0 {
		c := in.waiting[0]
		if in.held+c.wanted > in.limit {
			// If more than twice the limit is held, finished commands hold the excess, and their commit will free it.
			if in.permit != nil || in.held > 2*in.limit {
				return
			}
			in.permit = c
		}
		in.held += c.wanted
		in.waiting[0], in.waiting = nil, in.waiting[1:]
		close(c.granted)
	}
}

// Wanted reports whether any claim is waiting.
func (in *Input) Wanted() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.waiting) > 0
}

// Held returns the bytes that are taken.
func (in *Input) Held() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.held
}
