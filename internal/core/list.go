package core

import "github.com/coney/coney/queue"

// DescribeList describes one list.
func (s *Session) DescribeList(name string) (queue.ListInfo, error) {
	d, err := s.look(MaySee, ListKind, name)
	if err != nil {
		return queue.ListInfo{}, err
	}
	return queue.ListInfo{Name: d.name, Length: d.List.Len()}, nil
}
