package route

import "slices"

// set holds bindings, or whatever stands for them, in a slice that is quick to go through and to remove from.
type set[B comparable] struct {
	all []B
	// places finds a member in all. It is made when one is first looked for in a set too large to search.
	places map[B]int
}

const longestSearch = 32

func (s *set[B]) add(b B) {
	if s.places != nil {
		s.places[b] = len(s.all)
	}
	s.all = append(s.all, b)
}

// remove returns the place that b had, or -1. The last member takes that place.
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

// removeAt moves the last element into the place of the one that it removes.
func removeAt[T any](list []T, i int) []T {
	last := len(list) - 1
	list[i] = list[last]
	return slices.Delete(list, last, last+1)
}
