package store

import (
	"slices"
	"testing"
)

func TestALightJobWaitsForOneBatchHoweverManyBulkJobsWait(t *testing.T) {
	s := openTest(t, Config{})
	defer s.Close() //nolint:errcheck // Other tests check that.
	const bulkJobs = 200
	done := make(chan error, bulkJobs+1)
	var turns []int
	var first, answered int64
	_ = s.do(func(tx *Tx) {
		first = tx.Batch()
		for range bulkJobs {
			_ = s.SubmitBulk(testJob{func(tx *Tx) {
				rows := 0
				for ; !tx.BatchFull(); rows++ {
					tx.Charge(1, 0)
				}
				turns = append(turns, rows)
			}, done})
		}
		_ = s.Submit(testJob{func(tx *Tx) { answered = tx.Batch() }, done})
	})
	for range bulkJobs + 1 {
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	}
	if answered > first+1 {
		t.Errorf("the light job waited for %d batches", answered-first)
	}
	if longest := slices.Max(turns[:bulkJobs-smallestBulkShare]); longest > batchRows/smallestBulkShare {
		t.Errorf("a bulk job took %d rows while others waited", longest)
	}
}

func TestLightJobsCannotStarveBulkOnes(t *testing.T) {
	s := openTest(t, Config{})
	defer s.Close() //nolint:errcheck // Other tests check that.
	const lightJobs = 20
	done := make(chan error, lightJobs+1)
	ran, overtook := 0, 0
	_ = s.do(func(*Tx) {
		_ = s.SubmitBulk(testJob{func(*Tx) { overtook = ran }, done})
		for range lightJobs {
			_ = s.Submit(testJob{func(tx *Tx) { ran++; tx.Charge(batchRows, 0) }, done})
		}
	})
	for range lightJobs + 1 {
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	}
	if overtook > 2 {
		t.Errorf("%d light jobs, each a whole batch, overtook the bulk one", overtook)
	}
}

func TestLargeRowsAreNotMergedIntoOneStatement(t *testing.T) {
	s := openTest(t, Config{})
	defer s.Close() //nolint:errcheck // Other tests check that.
	name := string(make([]byte, mergedBytes/2))
	_ = s.do(func(tx *Tx) {
		for id := range 8 {
			tx.Insert(addVhost, id, name)
		}
		log := tx.log(addVhost.sizes[0].table)
		if got := log.countMergeable(log.writes); got != 2 {
			t.Errorf("a statement would take %d rows of half the bound, want 2", got)
		}
	})
	if n := s.vhosts(); n != 8 {
		t.Errorf("got %d rows", n)
	}
}
