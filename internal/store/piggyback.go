package store

import "slices"

// Piggyback is a write that is not worth a commit of its own, such as a position that may fall behind in a crash. It
// waits for a batch that writes anyway. Keep a Piggyback in the struct that it works on, and do not copy it.
type Piggyback struct {
	Do func(*Tx)

	waiting   bool
	notBefore int64
	deadline  Task
}

// WithLaterCommit runs p at the end of the first batch that writes, once earliest milliseconds have passed. If no such
// batch has come after latest milliseconds, or if the file is closed, p runs by itself. While p is waiting, a further
// call changes nothing.
func (tx *Tx) WithLaterCommit(p *Piggyback, earliest, latest int64) {
	if p.waiting {
		return
	}
	p.waiting, p.notBefore = true, tx.Now()+earliest
	tx.piggybacks = append(tx.piggybacks, p)
	if p.deadline.Do == nil {
		p.deadline.Do = func(tx *Tx) { tx.RunPiggyback(p) }
	}
	tx.At(&p.deadline, tx.Now()+latest)
}

// RunPiggyback runs p now if it is waiting.
func (tx *Tx) RunPiggyback(p *Piggyback) {
	if p.waiting {
		tx.CancelPiggyback(p)
		p.Do(tx)
	}
}

// CancelPiggyback keeps p from running.
func (tx *Tx) CancelPiggyback(p *Piggyback) {
	if p.waiting {
		p.waiting = false
		tx.Cancel(&p.deadline)
		tx.piggybacks = slices.DeleteFunc(tx.piggybacks, func(other *Piggyback) bool { return other == p })
	}
}

// runPiggybacks runs the piggybacks that may run at this steady time.
func (tx *Tx) runPiggybacks(now int64) {
	var due []*Piggyback
	tx.piggybacks = slices.DeleteFunc(tx.piggybacks, func(p *Piggyback) bool {
		if p.notBefore <= now {
			due = append(due, p)
		}
		return p.notBefore <= now
	})
	for _, p := range due {
		tx.RunPiggyback(p)
	}
}
