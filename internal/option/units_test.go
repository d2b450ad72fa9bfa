package option

import (
	"testing"
	"time"
)

func TestUnitsReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "4096": 4096, "20MB": 20_000_000, "1.5 GiB": 3 << 29, "64k": 64_000, "16mib": 16 << 20, "12B": 12} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("size %q is %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]time.Duration{"0": 0, "500ms": time.Second / 2, "1h30m": 90 * time.Minute, "1.5d": 36 * time.Hour, "2w": 14 * day} {
		got, err := ParseDuration(text)
		if again, _ := ParseDuration(FormatDuration(got)); got != want || again != want || err != nil {
			t.Errorf("duration %q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1e9", "1,5MB", "99999999999TB", "5x", "999999999d"} {
		_, sizeErr := ParseSize(text)
		if _, err := ParseDuration(text); err == nil || sizeErr == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
