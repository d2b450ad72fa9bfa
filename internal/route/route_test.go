package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/message"
)

// plainMatch is the definition of a topic pattern.
func plainMatch(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return plainMatch(pattern[1:], key) || len(key) > 0 && plainMatch(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && plainMatch(pattern[1:], key[1:])
}

func TestTopicsMatchTheirDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	draw := func() string {
		parts := make([]string, random.IntN(5))
		for i := range parts {
			parts[i] = []string{"a", "b", "", "*", "#"}[random.IntN(5)]
		}
		return strings.Join(parts, ".")
	}
	table, patterns := New[int]("topic"), map[int]string{}
	for id := range 2000 {
		patterns[id] = draw()
		if err := table.Add(id, patterns[id], nil); err != nil {
			t.Fatal(err)
		}
		if pattern, ok := patterns[id-40]; ok {
			table.Remove(id-40, pattern)
			delete(patterns, id-40)
		}
		key, want := draw(), []int(nil)
		for id, pattern := range patterns {
			if plainMatch(slices.Collect(words(pattern)), slices.Collect(words(key))) {
				want = append(want, id)
			}
		}
		got := table.Match(nil, key, nil)
		slices.Sort(got)
		if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Fatalf("key %q matched %v, want %v of %v", key, got, want, patterns)
		}
	}
}

func TestAPatternWithManyHashesIsNotExponential(t *testing.T) {
	table := New[bool]("topic")
	if err := table.Add(true, strings.Repeat("#.a.", 60)+"b", nil); err != nil {
		t.Fatal(err)
	}
	if got := table.Match(nil, strings.Repeat("a.", 127)+"c", nil); len(got) != 0 {
		t.Error("it matched")
	}
}

func TestHeadersMatchByValue(t *testing.T) {
	wanted := message.Table{{Name: "n", Value: message.Int(1)}, {Name: "present"}, {Name: "x-k", Value: message.String("v")}}
	headers := message.Table{{Name: "n", Value: message.IntOf(message.KindInt8, 1)}, {Name: "present", Value: message.Bool(false)}}
	table := New[string]("headers")
	for _, mode := range []string{"all", "any", "all-with-x", "any-with-x"} {
		if err := table.Add(mode, "", wanted.With("x-match", message.String(mode))); err != nil {
			t.Fatal(err)
		}
	}
	if got := fmt.Sprint(table.Match(nil, "", headers), table.Match(nil, "", wanted[2:])); got != "[all any any-with-x] [any-with-x]" {
		t.Errorf("got %s", got)
	}
}

func BenchmarkTopic(b *testing.B) {
	for _, bindings := range []int{10, 10_000} {
		b.Run(fmt.Sprint(bindings), func(b *testing.B) {
			table, found := New[int]("topic"), []int(nil)
			for i := range bindings {
				_ = table.Add(i, fmt.Sprintf("site.%d.*.temp.#", i), nil)
			}
			for b.Loop() {
				found = table.Match(found[:0], "site.7.hall.temp.max", nil)
			}
		})
	}
}
