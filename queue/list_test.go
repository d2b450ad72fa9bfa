package queue

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

type job struct {
	run  func(*store.Tx)
	done chan error
}

func (j job) Run(tx *store.Tx) { j.run(tx) }
func (j job) Done(err error)   { j.done <- err }

// listTest is a list on a real file, and a slice that models it. The methods that take a Tx apply one operation
// to both. They run on the store's loop, so they must not call t.Fatal.
type listTest struct {
	t     *testing.T
	path  string
	store *store.Store
	list  *List
	model []string
}

func newListTest(t *testing.T) *listTest {
	t.Helper()
	lt := &listTest{t: t, path: filepath.Join(t.TempDir(), "test.db")}
	lt.open()
	t.Cleanup(func() { lt.must(lt.store.Close()) })
	return lt
}

func (lt *listTest) must(err error) {
	lt.t.Helper()
	if err != nil {
		lt.t.Fatal(err)
	}
}

func (lt *listTest) open() {
	const id = 1
	load := func(tx *store.Tx, _ bool) {
		lt.list = LoadLists(tx)[id]
		if lt.list == nil {
			lt.list, _ = NewList(tx, id) // a new file has all its owner ids free
		}
		lt.list.Changed = func(*store.Tx) {}
	}
	var err error
	lt.store, err = store.Open(store.Config{
		Path: lt.path, Log: slog.New(slog.DiscardHandler), Load: load, Drop: func(error, bool) {},
		SyncInterval: time.Hour, CleanupTime: time.Minute, Cleanup: func(*store.Tx) bool { return false },
	})
	lt.must(err)
}

// reopen closes the file, which deletes its garbage, and loads the list again.
func (lt *listTest) reopen() {
	lt.must(lt.store.Close())
	lt.open()
}

// inBatch runs work in a batch of its own, and ends the test if anything has failed.
func (lt *listTest) inBatch(work func(*store.Tx)) {
	lt.t.Helper()
	j := job{work, make(chan error, 1)}
	lt.must(lt.store.Submit(j))
	lt.must(<-j.done)
	if lt.t.Failed() {
		lt.t.FailNow()
	}
}

func (lt *listTest) expect(what string, got, want []string) {
	if slices.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	lt.t.Errorf("%s: got %d values, want %d; from index %d, got %.12q, want %.12q",
		what, len(got), len(want), i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
}

func bodies(items []Item) (values []string) {
	for _, item := range items {
		values = append(values, string(item.Body))
	}
	return values
}

// seenFrom returns a copy of values in the order in which they are met from one end.
func seenFrom(end End, values []string) []string {
	values = slices.Clone(values)
	if end == Right {
		slices.Reverse(values)
	}
	return values
}

// readPage reads one page from an end of r, and returns the rest of r.
func (lt *listTest) readPage(tx *store.Tx, end End, r paged.Range) ([]string, paged.Range) {
	page := bodies(lt.list.ReadFrom(tx, end, r))
	if len(page) == 0 {
		lt.t.Errorf("reading %v gave no items", r)
		return nil, paged.Range{}
	}
	return page, narrow(r, r.Len()-int64(len(page)), end == Left)
}

// check compares the whole list, read from each end, with the model.
func (lt *listTest) check(tx *store.Tx) {
	for _, end := range []End{Left, Right} {
		var got, page []string
		for rest := (paged.Range{To: lt.list.Len()}); rest.Len() > 0; {
			page, rest = lt.readPage(tx, end, rest)
			got = append(got, page...)
		}
		lt.expect("the list", got, seenFrom(end, lt.model))
	}
}

var countItems = store.SQL("list_item.test-count", `SELECT count(*) FROM list_item`)

// checkFile reopens the file, and checks that it holds the model's values and no other rows.
func (lt *listTest) checkFile() {
	lt.t.Helper()
	lt.reopen()
	lt.inBatch(func(tx *store.Tx) {
		lt.check(tx)
		rows := 0
		tx.Get(countItems, []any{&rows})
		if rows != len(lt.model) {
			lt.t.Errorf("the file has %d rows for %d items", rows, len(lt.model))
		}
	})
}

func (lt *listTest) addToModel(end End, value string) {
	if end == Left {
		lt.model = slices.Insert(lt.model, 0, value)
	} else {
		lt.model = append(lt.model, value)
	}
}

func (lt *listTest) push(tx *store.Tx, end End, values ...string) {
	for _, value := range values {
		lt.list.Push(tx, end, []byte(value))
		lt.addToModel(end, value)
	}
}

// bulkPush writes values with a BulkPush, and then finishes or abandons the push.
func (lt *listTest) bulkPush(tx *store.Tx, end End, values []string, finish bool) {
	p, err := NewBulkPush(tx, lt.list, end, len(values))
	if err != nil {
		lt.t.Error(err)
		return
	}
	for _, value := range values {
		p.Write(tx, []byte(value))
	}
	if !finish {
		p.Abandon(tx)
		return
	}
	p.Finish(tx, lt.list)
	for _, value := range values {
		lt.addToModel(end, value)
	}
}

func (lt *listTest) pop(tx *store.Tx, end End, count int) {
	got := bodies(lt.list.Pop(tx, end, int64(count)))
	model := seenFrom(end, lt.model)
	n := min(max(len(got), 1), count, len(model)) // Pop may return fewer items than were asked for
	lt.expect("Pop", got, model[:n])
	lt.model = seenFrom(end, model[n:])
}

func (lt *listTest) popRange(tx *store.Tx, end End, count int64) {
	lt.list.PopRange(tx, lt.list.Edge(end, count))
	lt.model = seenFrom(end, seenFrom(end, lt.model)[min(int(count), len(lt.model)):])
}

func (lt *listTest) move(tx *store.Tx, from, to End) {
	model := seenFrom(from, lt.model)
	lt.expect("Move", []string{string(lt.list.Move(tx, from, lt.list, to))}, model[:1])
	lt.model = seenFrom(from, model[1:])
	lt.addToModel(to, model[0])
}

func (lt *listTest) insert(tx *store.Tx, index int, value string) {
	lt.list.Insert(tx, int64(index), []byte(value))
	lt.model = slices.Insert(lt.model, index, value)
}

func (lt *listTest) trim(tx *store.Tx, from, to int) {
	lt.list.Trim(tx, paged.Range{From: int64(from), To: int64(to)})
	lt.model = lt.model[from:to]
}

// matches returns the indexes that a search should find in the model.
func (lt *listTest) matches(value string, search Search) (found []int64) {
	for i, v := range seenFrom(search.From, lt.model) {
		if v != value || search.Within > 0 && int64(i) >= search.Within {
			continue
		}
		if search.From == Right {
			i = len(lt.model) - 1 - i
		}
		found = append(found, int64(i))
	}
	found = found[min(int(search.Skip), len(found)):]
	if search.Count > 0 {
		found = found[:min(int(search.Count), len(found))]
	}
	return found
}

func (lt *listTest) find(tx *store.Tx, value string, search Search) {
	var got []int64
	for f := lt.list.Find([]byte(value), search); !f.Done() && !tx.Failed(); {
		got = append(got, f.Next(tx)...)
	}
	if want := lt.matches(value, search); !slices.Equal(got, want) {
		lt.t.Errorf("search %+v for %.12q found %v, want %v", search, value, got, want)
	}
}

func (lt *listTest) remove(tx *store.Tx, value string, from End, count int64) {
	removal := lt.list.Remove([]byte(value), from, count)
	for done := false; !done && !tx.Failed(); {
		done = removal.Step(tx)
	}
	want := lt.matches(value, Search{From: from, Count: count})
	if removal.Removed != int64(len(want)) {
		lt.t.Errorf("removed %d of %.12q, want %d", removal.Removed, value, len(want))
	}
	slices.Sort(want)
	for _, i := range slices.Backward(want) {
		lt.model = slices.Delete(lt.model, int(i), int(i)+1)
	}
}

// randomOperation applies one operation. Half of the values repeat, so that searches have something to find.
func (lt *listTest) randomOperation(tx *store.Tx, random *rand.Rand) {
	end := func() End { return End(random.IntN(2)) }
	repeating := func() string {
		long := strings.Repeat("x", comparedInSQL)
		return []string{"", "a", "b", long + "a", long + "b"}[random.IntN(5)]
	}
	values := func(most int) (values []string) {
		for range 1 + random.IntN(most) {
			values = append(values, []string{repeating(), fmt.Sprint(random.Uint32())}[random.IntN(2)])
		}
		return values
	}
	n := len(lt.model)
	switch choice := random.IntN(20); {
	case choice < 3 || n == 0:
		lt.push(tx, end(), values(6)...)
	case choice < 4:
		lt.bulkPush(tx, end(), values(20), random.IntN(4) > 0)
	case choice < 5:
		lt.popRange(tx, end(), random.Int64N(5))
	case choice < 7:
		lt.pop(tx, end(), 1+random.IntN(5))
	case choice < 9:
		lt.move(tx, end(), end())
	case choice < 15:
		lt.insert(tx, random.IntN(n+1), values(1)[0])
	case choice < 16:
		i := random.IntN(n)
		lt.model[i] = values(1)[0]
		lt.list.Set(tx, int64(i), []byte(lt.model[i]))
	case choice < 17:
		from := random.IntN(min(n, 5))
		lt.trim(tx, from, max(from, n-random.IntN(5)))
	case choice < 18:
		lt.remove(tx, repeating(), end(), random.Int64N(12))
	default:
		lt.find(tx, repeating(), Search{From: end(), Skip: random.Int64N(3), Count: random.Int64N(4), Within: random.Int64N(2) * random.Int64N(50)})
	}
}

// openSnapshot opens a snapshot of the whole list. The function that it returns reads and closes the snapshot, and
// checks that it shows the list as it was.
func (lt *listTest) openSnapshot(end End) (finish func(*store.Tx)) {
	want := seenFrom(end, lt.model)
	page := func(tx *store.Tx, into []byte, r paged.Range) ([]byte, paged.Range) {
		values, rest := lt.readPage(tx, end, r)
		return append(into, strings.Join(values, ",")+","...), rest
	}
	s := lt.list.Snapshots.Open(&paged.Budget{}, paged.Range{To: lt.list.Len()}, end == Right, page)
	s.Unlimited = true // package paged tests the limits
	return func(tx *store.Tx) {
		defer s.Close()
		var sent []byte
		for s.More() {
			sent = s.Next(tx, sent)
		}
		got := strings.Split(string(sent), ",")
		lt.expect("a snapshot", got[:len(got)-1], want)
	}
}

func TestAListAgreesWithASlice(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			lt, random := newListTest(t), rand.New(rand.NewPCG(seed, 0))
			for round := range 40 {
				var finishSnapshot func(*store.Tx)
				lt.inBatch(func(*store.Tx) { finishSnapshot = lt.openSnapshot(End(round % 2)) })
				for range 4 {
					lt.inBatch(func(tx *store.Tx) {
						for range 1 + random.IntN(16) {
							lt.randomOperation(tx, random)
						}
					})
				}
				lt.inBatch(finishSnapshot)
				lt.inBatch(lt.check)
				if round%10 == 9 {
					lt.checkFile()
				}
			}
		})
	}
}

func numbers(n int) (values []string) {
	for i := range n {
		values = append(values, fmt.Sprint(i))
	}
	return values
}

func TestUseAtTheEndsKeepsAListInTwoRuns(t *testing.T) {
	for name, ends := range map[string]struct{ push, pop End }{
		"a queue to the left": {Right, Left}, "a queue to the right": {Left, Right},
		"a stack on the right": {Right, Right}, "a stack on the left": {Left, Left},
	} {
		t.Run(name, func(t *testing.T) {
			lt := newListTest(t)
			lt.inBatch(func(tx *store.Tx) { lt.push(tx, ends.pop, numbers(10)...) })
			for range 30 {
				lt.inBatch(func(tx *store.Tx) {
					lt.push(tx, ends.push, numbers(3)...)
					lt.pop(tx, ends.pop, 2)
					if len(lt.list.runs) > 2 {
						t.Errorf("the list has the runs %v", lt.list.runs)
					}
				})
			}
			lt.checkFile()
		})
	}
}

// compactedRuns lets the list finish its compaction, which may take several batches, and returns its number of runs.
func (lt *listTest) compactedRuns() (runs int) {
	for range 1000 {
		lt.inBatch(func(*store.Tx) { runs = len(lt.list.runs) })
		if runs <= maxRuns {
			break
		}
	}
	return runs
}

func TestInsertionsInTheMiddleLeaveABoundedNumberOfRuns(t *testing.T) {
	for name, end := range map[string]End{"rising keys": Right, "falling keys": Left} {
		t.Run(name, func(t *testing.T) {
			lt, random := newListTest(t), rand.New(rand.NewPCG(1, 0))
			lt.inBatch(func(tx *store.Tx) { lt.push(tx, end, numbers(1000)...) })
			for i := range 4 * maxRuns {
				value := fmt.Sprint("inserted ", i)
				if i%100 == 0 {
					value += strings.Repeat("x", movedBytes) // too large to move together with other items
				}
				lt.inBatch(func(tx *store.Tx) { lt.insert(tx, random.IntN(len(lt.model)), value) })
			}
			if runs := lt.compactedRuns(); runs > maxRuns {
				t.Errorf("the list has %d runs, want at most %d", runs, maxRuns)
			}
			lt.checkFile()
		})
	}
}

func TestRemovingManyMatchesLeavesABoundedNumberOfRuns(t *testing.T) {
	for name, c := range map[string]struct {
		every int
		from  End
		count int64
	}{
		"every item":                  {1, Left, 0},
		"dense":                       {2, Left, 0},
		"sparse":                      {denseGap + 4, Left, 0},
		"dense, some from the left":   {3, Left, foundItems + 100},
		"dense, a few from the right": {3, Right, foundItems - 100},
		"dense, many from the right":  {3, Right, 2*foundItems + 100},
	} {
		t.Run(name, func(t *testing.T) {
			lt, values := newListTest(t), numbers(searchedItems+500)
			for i := 0; i < len(values); i += c.every {
				values[i] = "match"
			}
			var finishSnapshot func(*store.Tx)
			lt.inBatch(func(tx *store.Tx) {
				lt.push(tx, Left, values[:1500]...)
				lt.push(tx, Right, values[1500:]...)
				finishSnapshot = lt.openSnapshot(Left)
			})
			lt.inBatch(func(tx *store.Tx) { lt.remove(tx, "match", c.from, c.count) })
			lt.inBatch(finishSnapshot)
			if runs := lt.compactedRuns(); runs > maxRuns {
				t.Errorf("the list has %d runs, want at most %d", runs, maxRuns)
			}
			lt.checkFile()
		})
	}
}

func TestABulkPushIsInvisibleUntilItFinishes(t *testing.T) {
	for name, end := range map[string]End{"right": Right, "left": Left} {
		for _, listExisted := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, list existed %t", name, listExisted), func(t *testing.T) {
				lt, values := newListTest(t), numbers(10)
				var p *BulkPush
				var err error
				lt.inBatch(func(tx *store.Tx) {
					var target *List
					if listExisted {
						lt.push(tx, end, "before")
						target = lt.list
					}
					p, err = NewBulkPush(tx, target, end, len(values))
				})
				lt.must(err)
				for _, value := range values {
					lt.inBatch(func(tx *store.Tx) {
						p.Write(tx, []byte(value))
						if listExisted {
							lt.push(tx, end, "during")
						}
						lt.check(tx)
					})
				}
				lt.inBatch(func(tx *store.Tx) {
					p.Finish(tx, lt.list)
					for _, value := range values {
						lt.addToModel(end, value)
					}
					lt.push(tx, end, "after")
				})
				lt.checkFile()
			})
		}
	}
}

func TestDeletingAListLeavesNoRows(t *testing.T) {
	lt := newListTest(t)
	lt.inBatch(func(tx *store.Tx) {
		lt.push(tx, Left, numbers(100)...)
		lt.push(tx, Right, numbers(100)...)
		lt.insert(tx, 50, "inserted")
	})
	lt.inBatch(lt.list.Delete)
	lt.model = nil
	lt.checkFile()
}

func TestLoadingRefusesImpossibleRuns(t *testing.T) {
	const owner = 7
	first := format.FirstListKeys(owner)
	run := func(from, to int64) string { return fmt.Sprintf("[[0,%d,%d]]", from, to) }
	for name, c := range map[string]struct {
		runs  string
		valid bool
	}{
		"rising keys":          {run(first[Right], first[Right]+9), true},
		"falling keys":         {run(first[Left]+9, first[Left]), true},
		"not JSON":             {"[[0,", false},
		"another owner's keys": {run(format.Key(owner-1, 0), format.Key(owner-1, 9)), false},
		"a key not yet used":   {run(first[Right], first[Right]+10), false},
		"across two regions":   {run(first[Right], first[Left]), false},
		"no such region":       {run(first[middle]+1<<format.ListRegionBits, first[middle]+1<<format.ListRegionBits), false},
	} {
		l := &List{owner: owner, next: [regions]int64{first[Right] + 10, first[Left] + 10, first[middle]}}
		if valid := l.loadRuns(c.runs); valid != c.valid || valid && l.Len() != 10 {
			t.Errorf("%s: valid is %t, with %d items", name, valid, l.Len())
		}
	}
}
