package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"pgregory.net/rapid"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
)

var must = brokertest.Must

func entry(index, term uint64, size int) *pb.Entry {
	return &pb.Entry{Index: new(index), Term: new(term), Data: bytes.Repeat([]byte{byte(index + term)}, size)}
}

func TestTheLogAgreesWithASlice(t *testing.T) {
	const limit = 4 << 10
	rapid.Check(t, func(r *rapid.T) {
		check := func(err error) {
			if err != nil {
				r.Fatal(err)
			}
		}
		folder, term := t.TempDir(), uint64(1)
		l, err := openLog(folder, 7, limit, &store.LogPosition{Index: 1, Term: 1})
		check(err)
		defer func() { check(l.close()) }()
		model := []*pb.Entry{nil, entry(1, 1, 0)} // by index
		for range rapid.IntRange(1, 12).Draw(r, "steps") {
			last := uint64(len(model) - 1)
			switch rapid.IntRange(0, 5).Draw(r, "step") {
			case 0:
				check(l.close())
				l, err = openLog(folder, 7, limit, nil)
				check(err)
			case 1:
				index := rapid.Uint64Range(l.base().Index, last).Draw(r, "trim")
				check(l.trim(index))
				if l.base().Index > index {
					r.Fatalf("trimmed to %d, beyond %d", l.base().Index, index)
				}
			case 2:
				term, model = term+1, model[:rapid.Uint64Range(l.base().Index, last).Draw(r, "conflict")+1]
				fallthrough
			default:
				from := len(model)
				for _, size := range rapid.SliceOfN(rapid.IntRange(0, 1500), 1, 3).Draw(r, "sizes") {
					e := entry(uint64(len(model)), term, size)
					switch size % 7 {
					case 1:
						e.Type = pb.EntryConfChange.Enum()
					case 2:
						e.Data = bytes.Repeat(e.Data, 1+copiedBytes/size)
					}
					model = append(model, e)
				}
				check(l.append(model[from:], 1))
			}
			if l.last() != positionOf(model[len(model)-1]) {
				r.Fatalf("the log ends at %v, not %v", l.last(), positionOf(model[len(model)-1]))
			}
			if got := l.bytesBetween(0, l.last().Index); got != l.bytes() {
				r.Fatalf("its entries take %d bytes, and its segments %d", got, l.bytes())
			}
			for index := l.base().Index + 1; index < uint64(len(model)); {
				entries, err := l.Entries(index, uint64(len(model)), 2000)
				check(err)
				entries, err = l.fill(entries)
				check(err)
				for _, e := range entries {
					if found, _ := l.Term(index); positionOf(e) != positionOf(model[index]) || found != e.GetTerm() || !bytes.Equal(e.Data, model[index].Data) {
						r.Fatalf("entry %d is %v", index, positionOf(e))
					}
					if size := l.bytesBetween(index-1, index); e.GetType() != model[index].GetType() || size != int64(headerBytes+len(e.Data)) {
						r.Fatalf("entry %d is a %v of %d bytes", index, e.GetType(), size)
					}
					index++
				}
			}
		}
	})
}

func TestAnEntryThatIsDroppedBeforeItIsSentIsNotSent(t *testing.T) {
	l, err := openLog(t.TempDir(), 7, segmentsPerLog, &store.LogPosition{Index: 1, Term: 1})
	must(t, err)
	defer func() { must(t, l.close()) }()
	var asked [][]*pb.Entry
	for index := uint64(2); index < 4; index++ {
		must(t, l.append([]*pb.Entry{entry(index, 1, 10)}, 1))
		entries, err := l.Entries(index, index+1, readBytes)
		must(t, err)
		asked = append(asked, entries)
	}
	must(t, errors.Join(l.append([]*pb.Entry{entry(3, 2, 10)}, 2), l.trim(2)))
	for i, want := range []error{raft.ErrCompacted, raft.ErrUnavailable} {
		if entries, err := l.fill(asked[i]); !errors.Is(err, want) {
			t.Errorf("got %v, %v, want %v", entries, err, want)
		}
	}
}

func TestATornWriteIsDroppedAndDamageIsRefused(t *testing.T) {
	const size = headerBytes + 100
	for name, c := range map[string]struct {
		spoil func(content []byte) []byte
		last  uint64 // zero for damage
	}{
		"nothing":                      {func(b []byte) []byte { return b }, 6},
		"the last write is cut short":  {func(b []byte) []byte { return b[:4*size+50] }, 5},
		"its first page never arrived": {func(b []byte) []byte { clear(b[2*size : 3*size]); return b }, 3},
		"a bit of an earlier write":    {func(b []byte) []byte { b[size+60] ^= 1; return b }, 0},
		"an earlier write's length":    {func(b []byte) []byte { b[6] ^= 1; return b }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			l, err := openLog(folder, 7, math.MaxInt64, &store.LogPosition{Index: 1, Term: 1})
			must(t, err)
			must(t, l.append([]*pb.Entry{entry(2, 1, 100), entry(3, 1, 100)}, 1))
			must(t, l.append([]*pb.Entry{entry(4, 1, 100), entry(5, 1, 100), entry(6, 1, 100)}, 3))
			path := l.tail().file.Name()
			must(t, l.close())
			content, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, c.spoil(content), 0o600))
			l, err = openLog(folder, 7, math.MaxInt64, nil)
			if c.last == 0 {
				if !errors.Is(err, errDamagedLog) {
					t.Fatalf("got %v, want damage", err)
				}
				return
			}
			must(t, err)
			if l.last().Index != c.last || c.last > 3 && l.commit != 3 {
				t.Errorf("the log ends at %d with commit %d, want %d", l.last().Index, l.commit, c.last)
			}
			must(t, l.close())
		})
	}
}

func TestAMissingSegmentIsRefused(t *testing.T) {
	folder := t.TempDir()
	l, err := openLog(folder, 7, segmentsPerLog, &store.LogPosition{Index: 1, Term: 1})
	must(t, err)
	for index := uint64(2); index < 5; index++ {
		must(t, l.append([]*pb.Entry{entry(index, 1, 10)}, 1))
	}
	must(t, errors.Join(l.close(), os.Remove(l.segments[1].file.Name())))
	if _, err := openLog(folder, 7, segmentsPerLog, nil); !errors.Is(err, errDamagedLog) {
		t.Fatalf("got %v, want damage", err)
	}
}

func testConfig(t *testing.T, name string) *Config {
	t.Helper()
	return &Config{Path: filepath.Join(t.TempDir(), name+".db"), Name: name, LogBytes: DefaultLogBytes, Log: slog.New(slog.DiscardHandler)}
}

func TestAnInterruptedInstallationIsFinishedOrForgotten(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		config := testConfig(t, "a")
		s, err := openStorage(config)
		must(t, err)
		must(t, s.found([]member{{Name: "a", ID: s.ID, Voter: true}}))
		must(t, s.append([]*pb.Entry{entry(2, 1, 0)}, 1))
		wantLast, wantRoster := s.last(), s.Roster
		s.Installing = &installation{store.LogPosition{Index: 50, Term: 3}, roster{40, s.Roster.Members}}
		must(t, s.save(s.folder))
		if replaced {
			wantLast, wantRoster = s.Installing.Mark, s.Installing.Roster
			must(t, s.file.Commit(wantLast))
		}
		must(t, s.close())
		s, err = openStorage(config)
		must(t, err)
		if s.last() != wantLast || s.Roster.Index != wantRoster.Index || s.Installing != nil {
			t.Errorf("replaced=%v: the log ends at %v with roster %d, want %v with %d", replaced, s.last(), s.Roster.Index, wantLast, wantRoster.Index)
		}
		must(t, s.close())
	}
}

func TestAFileThatDoesNotMatchItsLogIsRefused(t *testing.T) {
	for _, position := range []store.LogPosition{{Index: 9, Term: 1}, {Index: 1, Term: 2}, {Index: 0, Term: 0}} {
		config := testConfig(t, "a")
		s, err := openStorage(config)
		must(t, err)
		must(t, s.found([]member{{Name: "a", ID: s.ID, Voter: true}}))
		must(t, errors.Join(s.file.Commit(position), s.close()))
		if _, err := openStorage(config); !strings.Contains(fmt.Sprint(err), "may have forgotten") {
			t.Errorf("a file at %v: got %v", position, err)
		}
	}
}
