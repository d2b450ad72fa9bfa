package store

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/coney/coney/internal/store/direct"
)

var anyValues = SQL("test.values", `SELECT ?`)

func TestWritesComeBackAsTheyWereRecorded(t *testing.T) {
	large := bytes.Repeat([]byte{1}, 10*sharedBytes)
	var r writeEncoder
	var want, got [][]direct.Value
	record := func(values ...any) {
		r.add(anyValues, appendArgs(nil, values))
		want = append(want, nil)
		for _, v := range values {
			if blob, ok := v.([]byte); ok {
				v = bytes.Clone(blob)
			}
			want[len(want)-1] = appendArgs(want[len(want)-1], []any{v})
		}
	}
	record(nil, int64(math.MinInt64), int64(-1), 0.5, "", "a\x00\xff", []byte{}, large)
	if record(large, large); len(r.bytes) > 2*len(large) {
		t.Errorf("a shared body takes %d bytes", len(r.bytes))
	}
	large[0] = 2 // as when a buffer is used again
	record(large, large)
	err := decodeWrites(r.bytes, func(_ *Statement, args []direct.Value) error {
		got = append(got, slices.Clone(args))
		return nil
	})
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %.300s (%v)", fmt.Sprint(got), err)
	}
	ignore := func(*Statement, []direct.Value) error { return nil }
	if decodeWrites(r.bytes[:len(r.bytes)-1], ignore) == nil {
		t.Error("writes that are cut short were played")
	}
	r.reset()
	if r.add(&Statement{key: anyValues.name + "#other"}, nil); decodeWrites(r.bytes, ignore) == nil {
		t.Error("another version's statement was played")
	}
}

// mirror is a cluster of one follower, until it is told to fail.
type mirror struct {
	follower *Replica
	position LogPosition
	failure  error
}

func (m *mirror) Replicate(writes []byte) (LogPosition, error) {
	if m.failure != nil {
		return LogPosition{}, m.failure
	}
	m.position.Index++
	return m.position, errors.Join(m.follower.Apply(writes), m.follower.Commit(m.position))
}

func (*mirror) Stored(LogPosition) {}
func (*mirror) Working()           {}
func (*mirror) Idle()              {}
func (m *mirror) Confirm() error   { return m.failure }

func TestADeposedLeaderCommitsAndAnswersNothing(t *testing.T) {
	for name, last := range map[string]func(*Tx){"write": func(tx *Tx) { tx.NewID() }, "read": func(*Tx) {}} {
		var files [2]*Replica
		for i := range files {
			var err error
			if files[i], err = OpenReplica(filepath.Join(t.TempDir(), "test.db")); err != nil {
				t.Fatal(err)
			} else if err := files[i].SetMember(Member{ID: 1, Name: "a"}); err != nil {
				t.Fatal(err)
			}
		}
		m := &mirror{follower: files[1]}
		s := openTest(t, Config{Path: files[0].file.path, Replicator: m})
		if err := s.do(func(tx *Tx) { tx.NewID() }); err != nil {
			t.Fatal(err)
		}
		if err := s.do(func(tx *Tx) { m.failure = ErrNotLeader; last(tx) }); !errors.Is(err, ErrNotLeader) || !errors.Is(s.Close(), ErrNotLeader) {
			t.Errorf("a %s got %v", name, err)
		}
		for _, f := range files {
			var nextID int64
			owner, err := f.Member()
			if err := errors.Join(err, f.file.get(&Statement{sql: `SELECT next_id FROM meta`}, &nextID), f.Close()); err != nil || nextID != 2 || owner.LogPosition != m.position {
				t.Errorf("after a %s, a file has the next id %d at %v, want 2 at %v (%v)", name, nextID, owner.LogPosition, m.position, err)
			}
		}
	}
}
