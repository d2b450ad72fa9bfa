package core

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
)

// DescribeList describes one list.
func (s *Session) DescribeList(name string) (queue.ListInfo, error) {
	d, err := s.look(MaySee, ListKind, name)
	if err != nil {
		return queue.ListInfo{}, err
	}
	return queue.ListInfo{Name: d.name, Length: d.List.Len()}, nil
}

// Push adds an item at the right of a list that exists, and returns the list's length.
func (s *Session) Push(tx *store.Tx, name string, value []byte) (int64, error) {
	d, err := s.Key(tx, name, ListKind, Add)
	if err != nil {
		return 0, err
	} else if d == nil {
		return 0, noDestination(ListKind, name)
	}
	if err := s.Room(tx, 1, len(value)); err != nil {
		return 0, err
	}
	if err := d.List.Admit(1); err != nil {
		return 0, err
	}
	d.List.Push(tx, queue.Right, value)
	s.CountPublished(tx, true)
	s.RecordItem(tx, name, value)
	return d.List.Len(), nil
}

// IsRecorded reports whether the session's vhost has a recorder.
func (s *Session) IsRecorded() bool {
	v := s.broker.vhosts[s.vhostName]
	return v != nil && len(v.recorders) > 0
}
