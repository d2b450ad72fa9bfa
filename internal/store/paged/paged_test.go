package paged

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/coney/coney/internal/store"
)

type job struct {
	run  func(*store.Tx)
	done chan error
}

func (j job) Run(tx *store.Tx) { j.run(tx) }
func (j job) Done(err error)   { j.done <- err }

// openStore opens a store on a new file, and returns a function that runs work in a batch of its own.
func openStore(t *testing.T) (inBatch func(work func(*store.Tx))) {
	t.Helper()
	s, err := store.Open(store.Config{
		Path: filepath.Join(t.TempDir(), "test.db"), Log: slog.New(slog.DiscardHandler),
		Load: func(*store.Tx, bool) {}, Drop: func(error, bool) {},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return func(work func(*store.Tx)) {
		t.Helper()
		j := job{work, make(chan error, 1)}
		err := s.Submit(j)
		if err == nil {
			err = <-j.done
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// sequence stands in for a list or a stream.
type sequence struct {
	values    [][]byte
	perPage   int64
	snapshots Set
	read      int // how many values the snapshots have read
}

// repeated returns a sequence of n values of one size, which is read in pages of 1,024 values or 1 MiB.
func repeated(n, size int) *sequence {
	return &sequence{values: slices.Repeat([][]byte{make([]byte, size)}, n), perPage: int64(min(max(1<<20/size, 1), 1024))}
}

func (q *sequence) all() Range { return Range{To: int64(len(q.values))} }

// encode is what a reply for r holds, if it is made all at once.
func (q *sequence) encode(r Range, backward bool) []byte {
	values := slices.Clone(q.values[r.From:r.To])
	if backward {
		slices.Reverse(values)
	}
	return bytes.Join(values, nil)
}

func (q *sequence) open(budget *Budget, r Range, backward bool) *Snapshot {
	return q.snapshots.Open(budget, r, backward, func(_ *store.Tx, into []byte, r Range) ([]byte, Range) {
		n := min(r.Len(), q.perPage)
		page, rest := Range{r.From, r.From + n}, Range{r.From + n, r.To}
		if backward {
			page, rest = Range{r.To - n, r.To}, Range{r.From, r.To - n}
		}
		q.read += int(n)
		return append(into, q.encode(page, backward)...), rest
	})
}

// replace puts values in the place of a range, and tells the snapshots first.
func (q *sequence) replace(tx *store.Tx, r Range, values ...[]byte) {
	q.snapshots.Edit(tx, r, int64(len(values))-r.Len())
	q.values = slices.Replace(q.values, int(r.From), int(r.To), values...)
}

func readRest(tx *store.Tx, s *Snapshot) (out []byte) {
	for s.More() {
		out = s.Next(tx, out)
	}
	return out
}

func TestASnapshotShowsTheMomentItWasOpened(t *testing.T) {
	inBatch := openStore(t)
	for seed := range uint64(200) {
		var err error
		inBatch(func(tx *store.Tx) { err = editAndReadAtRandom(tx, rand.New(rand.NewPCG(seed, 0))) })
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

// editAndReadAtRandom interleaves edits with the opening, reading and closing of snapshots. It compares what each
// snapshot sends with a copy that was made when the snapshot was opened.
func editAndReadAtRandom(tx *store.Tx, random *rand.Rand) error {
	type reply struct {
		*Snapshot
		got, want []byte
	}
	var replies []*reply
	var budget Budget
	q, made := &sequence{perPage: 1 + random.Int64N(5)}, 0
	newValues := func(n int) (values [][]byte) {
		for range n {
			made++
			values = append(values, fmt.Appendf(nil, "%d,", made))
		}
		return values
	}
	randomRange := func(longest int64) Range {
		from := random.Int64N(q.all().To + 1)
		return Range{from, min(from+random.Int64N(longest+1), q.all().To)}
	}
	q.values = newValues(60)
	for step := 0; step < 300 || len(replies) > 0; step++ {
		switch choice := random.IntN(10); {
		case choice == 0 && step < 300:
			r, backward := randomRange(60), random.IntN(2) == 0
			replies = append(replies, &reply{Snapshot: q.open(&budget, r, backward), want: q.encode(r, backward)})
		case choice < 6:
			q.replace(tx, randomRange(4), newValues(random.IntN(5))...)
		case len(replies) > 0:
			i := random.IntN(len(replies))
			r := replies[i]
			if r.More() {
				r.got = r.Next(tx, r.got)
			}
			if r.Lost() || !bytes.HasPrefix(r.want, r.got) || r.More() != (len(r.got) < len(r.want)) {
				return fmt.Errorf("step %d: sent %q of %q; more: %t, lost: %t", step, r.got, r.want, r.More(), r.Lost())
			}
			clientLeaves := random.IntN(40) == 0
			if !r.More() || clientLeaves {
				r.Close()
				replies = slices.Delete(replies, i, i+1)
			}
		}
	}
	if budget.bytes != 0 || len(q.snapshots.open) != 0 {
		return fmt.Errorf("%d bytes and %d snapshots are left after the last Close", budget.bytes, len(q.snapshots.open))
	}
	return nil
}

func TestAnEditReadsOnlyTheUnsentValuesThatItChanges(t *testing.T) {
	inBatch := openStore(t)
	for name, c := range map[string]struct {
		changed  Range
		wantRead int
	}{
		"before the snapshot": {Range{0, 10}, 0},
		"already sent":        {Range{10, 15}, 0},
		"partly sent":         {Range{13, 18}, 3},
		"an insertion":        {Range{20, 20}, 0},
		"across the end":      {Range{28, 35}, 2},
		"after the snapshot":  {Range{30, 40}, 0},
		"everything":          {Range{0, 40}, 15},
	} {
		inBatch(func(tx *store.Tx) {
			q := repeated(40, 1)
			q.perPage = 5
			q.open(&Budget{}, Range{10, 30}, false).Next(tx, nil)
			q.read = 0
			q.replace(tx, c.changed, []byte("new"))
			if q.read != c.wantRead {
				t.Errorf("%s: the edit read %d values, want %d", name, q.read, c.wantRead)
			}
		})
	}
}

func TestASnapshotIsLostBeyondALimitUnlessItIsUnlimited(t *testing.T) {
	removeAll := func(tx *store.Tx, q *sequence) { q.replace(tx, q.all()) }
	insertBetweenAll := func(tx *store.Tx, q *sequence) {
		for i := q.all().To - 1; i > 0; i-- {
			q.replace(tx, Range{i, i}, []byte("new"))
		}
	}
	inBatch := openStore(t)
	for name, c := range map[string]struct {
		values, size int
		edit         func(*store.Tx, *sequence)
		beyond       bool
	}{
		"bytes within the limit":  {maxHeldBytes>>20 - 1, 1 << 20, removeAll, false},
		"too many bytes":          {maxHeldBytes >> 20, 1 << 20, removeAll, true},
		"reads at the limit":      {maxReadsPerBatch, 1, removeAll, false},
		"too many reads":          {maxReadsPerBatch + 1, 1, removeAll, true},
		"pieces at the limit":     {maxPieces, 1, insertBetweenAll, false},
		"too many pieces to send": {maxPieces + 1, 1, insertBetweenAll, true},
	} {
		for _, unlimited := range []bool{false, true} {
			inBatch(func(tx *store.Tx) {
				var budget Budget
				q := repeated(c.values, c.size)
				s := q.open(&budget, q.all(), false)
				s.Unlimited = unlimited
				c.edit(tx, q)
				wantLost, wantBytes := c.beyond && !unlimited, c.values*c.size
				if wantLost {
					wantBytes = 0
				}
				sent := 0
				for s.More() {
					sent += len(s.Next(tx, nil))
				}
				if s.Lost() != wantLost || sent != wantBytes || budget.bytes != 0 {
					t.Errorf("%s, unlimited %t: lost is %t, %d of %d bytes were sent, and %d are still charged",
						name, unlimited, s.Lost(), sent, wantBytes, budget.bytes)
				}
			})
		}
	}
}

func TestSnapshotsShareTheByteLimitUntilTheyAreClosed(t *testing.T) {
	openStore(t)(func(tx *store.Tx) {
		var budget Budget
		holdOverHalf := func() *Snapshot {
			q := repeated(maxHeldBytes>>21+1, 1<<20)
			s := q.open(&budget, q.all(), false)
			q.replace(tx, q.all())
			return s
		}
		first, second := holdOverHalf(), holdOverHalf()
		if first.Lost() || !second.Lost() {
			t.Errorf("lost: the first %t, the second %t; want only the second", first.Lost(), second.Lost())
		}
		first.Close()
		if holdOverHalf().Lost() {
			t.Error("closing a snapshot did not free its bytes")
		}
	})
}

func TestTheReadLimitStartsAgainInEachBatch(t *testing.T) {
	const part = maxReadsPerBatch/2 + 1
	inBatch := openStore(t)
	for _, editsPerBatch := range []int{1, 2} {
		q := repeated(2*part, 1)
		s := q.open(&Budget{}, q.all(), false)
		for len(q.values) > 0 {
			inBatch(func(tx *store.Tx) {
				for range editsPerBatch {
					q.replace(tx, Range{To: part})
				}
			})
		}
		sent := 0
		inBatch(func(tx *store.Tx) { sent = len(readRest(tx, s)) })
		if wantLost := editsPerBatch == 2; s.Lost() != wantLost || !wantLost && sent != 2*part {
			t.Errorf("with %d edits in a batch, lost is %t and %d bytes were sent", editsPerBatch, s.Lost(), sent)
		}
	}
}
