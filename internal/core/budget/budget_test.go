package budget

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestNewDividesTheBytes(t *testing.T) {
	b := New(3, 1600, 50, time.Second)
	for name, pool := range map[string]struct {
		*Pool
		limit int
	}{
		"connections": {&b.Connections, 3}, "buffers": {&b.Buffers, 100}, "parsed": {&b.Parsed, 200}, "transactions": {&b.Transactions, 50},
	} {
		if !pool.Take(pool.limit) || pool.Take(1) {
			t.Errorf("the limit of %s is not %d", name, pool.limit)
		}
	}
	if claim := new(Claim); !b.Input.TryTake(claim, 100) || b.Input.TryTake(claim, 1) {
		t.Error("the limit of the input is not 100")
	}
	if b.Output.limit != 800 {
		t.Errorf("the limit of the output is %d, want 800", b.Output.limit)
	}
}

func TestPoolRefusesTakeButNotAdd(t *testing.T) {
	p := &Pool{limit: 10}
	if !p.Take(6) || p.Take(5) || p.Used() != 6 {
		t.Fatalf("after taking 6 and then 5 of 10, %d are used", p.Used())
	}
	p.Add(4)
	if p.Spent() {
		t.Error("a pool at its limit is said to exceed it")
	}
	p.Add(1)
	if !p.Spent() || p.Used() != 11 {
		t.Errorf("11 of 10: spent is %v, and %d are used", p.Spent(), p.Used())
	}
	p.Add(-11)
	if !p.Take(10) {
		t.Error("what was returned cannot be taken again")
	}
}

func TestPoolNeverGrantsMoreThanItsLimit(t *testing.T) {
	p := &Pool{limit: 100}
	var granted atomic.Int64
	var takers sync.WaitGroup
	for range 8 {
		takers.Go(func() {
			for range 1000 {
				if p.Take(1) {
					granted.Add(1)
				}
			}
		})
	}
	takers.Wait()
	if granted.Load() != 100 || p.Used() != 100 {
		t.Errorf("%d were granted and %d are used, want 100", granted.Load(), p.Used())
	}
}
