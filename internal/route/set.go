package route

import "slices"

// set holds bindings in a slice, so that both iteration and removal are fast.
type set[B comparable] struct {
	all []B
	// places maps each member to its index in all. It is built at the first lookup in a set larger than longestSearch.
	places map[B]int
}

const longestSearch = 32

func (s *set[B]) add(b B) {
	if s.places != nil {
		s.places[b] = len(s.all)
	}
	s.all = append(s.all, b)
}

// remove removes b and returns the index that b had, or -1. The last member moves to that index.
func (s *set[B]) remove(b B) int {
	i := s.placeOf(b)
	if i < 0 {
		return i
	}
	s.all = removeAt(s.all, i)
	if s.places != nil {
		delete(s.places, b)
		if i < len(s.all) {
			s.places[s.all[i]] = i
		}
	}
	if len(s.all) == 0 {
		*s = set[B]{}
	}
	return i
}

func (s *set[B]) placeOf(b B) int {
	if last := len(s.all) - 1; last >= 0 && s.all[last] == b {
		return last
	}
	if s.places == nil && len(s.all) <= longestSearch {
		return slices.Index(s.all, b)
	}
	if s.places == nil {
		s.places = make(map[B]int, len(s.all))
		for i, member := range s.all {
			s.places[member] = i
		}
	}
	if i, found := s.places[b]; found {
		return i
	}
	return -1
}

// removeAt removes list[i], and moves the last element into its place.
func removeAt[T any](list []T, i int) []T {
	last := len(list) - 1
	list[i] = list[last]
	return slices.Delete(list, last, last+1)
}
