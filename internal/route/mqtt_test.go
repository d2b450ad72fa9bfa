package route

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFiltersMatchByMQTTsRules(t *testing.T) {
	for filter, want := range map[string][]string{
		"#":     {"a", "a/", "a/b", "a/b/c", "/a", "a.b", "*", "a/$b"},
		"a/#":   {"a", "a/", "a/b", "a/b/c", "a/$b"},
		"a/+":   {"a/", "a/b", "a/$b"},
		"+":     {"a", "a.b", "*"},
		"+/+":   {"a/", "a/b", "/a", "a/$b"},
		"*":     {"*"},
		"$x/#":  {"$x", "$x/a"},
		"a/+/#": {"a/", "a/b", "a/b/c", "a/$b"},
	} {
		got := slices.DeleteFunc([]string{"a", "a/", "a/b", "a/b/c", "/a", "a.b", "*", "a/$b", "$x", "$x/a"}, func(topic string) bool {
			return !FilterMatches(KeyOf(filter), KeyOf(topic))
		})
		if !slices.Equal(got, want) {
			t.Errorf("%s matches %q, want %q", filter, got, want)
		}
	}
}

func TestTheTableAndTheRangeAgreeWithOneFilter(t *testing.T) {
	levels := func(choices ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(choices), 1, 4), func(all []string) string { return KeyOf(strings.Join(all, "/")) })
	}
	plain := []string{"", "a", "a-", "a.b", "$a", "*"}
	rapid.Check(t, func(t *rapid.T) {
		filter := levels(append(plain, "+", "+", "#", "#")...).Filter(func(f string) bool { return CheckFilter(f) == nil }).Draw(t, "filter")
		table := NewFilters[bool]()
		if err := table.Add(true, filter, nil); err != nil {
			t.Fatal(err)
		}
		low, high := FilterRange(filter)
		for _, key := range rapid.SliceOfN(levels(plain...).Filter(IsTopic), 30, 30).Draw(t, "keys") {
			matches := FilterMatches(filter, key)
			if inTable := len(table.Match(nil, key, nil)) == 1; inTable != matches || matches && (key < low || key >= high) {
				t.Fatalf("%q on %q: alone %t, in a table %t, range %q to %q", filter, key, matches, inTable, low, high)
			}
		}
	})
}

func TestBadFiltersAreRefused(t *testing.T) {
	for _, filter := range []string{"", "a/#/b", "#/", "a#", "a/b+", "+a", "a\x00", "\xff", "a\uffff"} {
		if CheckFilter(KeyOf(filter)) == nil {
			t.Errorf("%q was accepted", filter)
		}
	}
}
