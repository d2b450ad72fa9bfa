package hub

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

func TestATrimIsExact(t *testing.T) {
	inBubble(t, func(h *hub) {
		h.local.expect("STREAM log segment-bytes=70", "OK")
		for range 10 {
			h.local.expect(lines(10, func(int) string { return "PUBLISH log :0123456789" }), "OK")
			wait(time.Minute)
		}
		for _, step := range [][2]string{
			{"before=first", "count=0"},
			{"before=3", "count=3"},
			{"max-age=8m30s", "count=17"},
			{"max-length=72", "count=8"},
			{"max-bytes=505 max-length=60", "count=22"},
			{"max-length=50", "count=0"},
			{"max-bytes=0", "count=50"},
		} {
			h.local.expect("TRIM log "+step[0], step[1]+"\n")
			h.expectSound(h.path)
		}
		h.local.expect("PUBLISH log :x", "offset=100")
		h.local.expect("TRIM log", "ERR invalid", "a trim needs")
		h.local.expect("TRIM log max-length=-1", "ERR invalid")
		h.local.expect("TRIM missing max-length=1", "ERR not-found")
	})
}

func TestATrimMakesRoomInAFullFile(t *testing.T) {
	h := open(t, brokertest.Path(t), broker.Options{MaxSize: 8 << 20})
	line := "PUBLISH temps :" + strings.Repeat("x", 20_000)
	for _, atOnce := range []int{20, 1} {
		for full := false; !full; {
			full = strings.Contains(h.local.ask(lines(atOnce, func(int) string { return line })), "ERR")
		}
	}
	h.local.expect(line, "ERR", "trim to make room")
	dropped, err := h.TrimStream(t.Context(), "temps", stream.TrimOptions{MaxLength: new(int64(10))})
	if err != nil || dropped < 50 {
		t.Fatalf("the trim dropped %d entries: %v", dropped, err)
	}
	h.local.expect(line, "OK")
	if _, err := h.TrimStream(t.Context(), "temps", stream.TrimOptions{}); !errors.Is(err, message.ErrInvalid) {
		t.Errorf("a trim without limits gave %v", err)
	}
	h.expectRows(h.path, `SELECT length FROM streams`, "11")
}

func TestATrimWorksOnADiskWithNoFreeByte(t *testing.T) {
	folder := brokertest.SmallDisk(t)
	h := open(t, filepath.Join(folder, "coney.db"), broker.Options{})
	h.local.expect(lines(100, func(int) string { return "PUBLISH temps :" + strings.Repeat("x", 20_000) }), "OK")
	defer brokertest.FillDisk(t, folder)()
	h.local.expect("TRIM temps max-length=10", "count=90")
	h.local.expect("SHOW-STREAM temps", "length=10 ")
}
