package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store"
)

// member is a node as its cluster lists it.
type member struct {
	Name, Address string
	// ID is zero until the node has first answered. A node that starts anew gets a new ID, so it cannot be mistaken for
	// the node whose votes and entries it has forgotten.
	ID    uint64
	Voter bool
}

// roster is a cluster's members as of an entry of its log. It is never changed in place.
type roster struct {
	Index   uint64
	Members []member
}

func (r roster) find(match func(member) bool) (m member, ok bool) {
	if i := slices.IndexFunc(r.Members, match); i >= 0 {
		return r.Members[i], true
	}
	return m, false
}

func (r roster) named(name string) (member, bool) {
	return r.find(func(m member) bool { return m.Name == name })
}

func (r roster) withID(id uint64) (member, bool) {
	return r.find(func(m member) bool { return m.ID == id && id != 0 })
}

func (r roster) has(id uint64) bool {
	_, ok := r.withID(id)
	return ok
}

func (r roster) without(name string) []member {
	return slices.DeleteFunc(slices.Clone(r.Members), func(m member) bool { return m.Name == name })
}

// with returns the members, with m replacing any member of the same name.
func (r roster) with(m member) []member { return append(r.without(m.Name), m) }

func (r roster) confState() *pb.ConfState {
	state := pb.EnsureConfState(nil)
	for _, m := range r.Members {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else if m.ID != 0 {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return state
}

// state is what a node keeps on disk besides its entries. It is saved as JSON, so the fields' names must not change.
type state struct {
	ID   uint64
	Name string
	// Cluster is empty until the node has founded or joined a cluster. Admitted is the index of the roster by which it
	// did so.
	Cluster    string
	Admitted   uint64
	Term, Vote uint64
	Roster     roster
	// Installing is set while a copy replaces the file. After a crash, it tells openLog how to finish the installation.
	Installing *installation `json:",omitempty"`
}

type installation struct {
	Mark   store.LogPosition
	Roster roster
}

const stateName = "state"

func checksumLine(text []byte) []byte {
	return fmt.Appendf(nil, "%08x\n", crc32.Checksum(text, castagnoli))
}

// loadState returns the zero state if there is none.
func loadState(folder string) (s state, err error) {
	path := filepath.Join(folder, stateName)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	text, sum, _ := bytes.Cut(content, []byte("\n"))
	if !bytes.Equal(sum, checksumLine(text)) || json.Unmarshal(text, &s) != nil {
		return state{}, fmt.Errorf("%w: %s cannot be read", errDamagedLog, path)
	}
	return s, nil
}

func (s *state) save(folder string) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	path := filepath.Join(folder, stateName)
	file, err := os.OpenFile(path+".new", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(slices.Concat(text, []byte("\n"), checksumLine(text)))
	err = errors.Join(err, file.Sync(), file.Close())
	if err == nil {
		err = portable.Rename(file.Name(), path)
	}
	if err == nil {
		err = portable.SyncFolder(folder)
	}
	return err
}
