package overlay

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestALayeredFileActsLikeACopy(t *testing.T) {
	path, original := filepath.Join(t.TempDir(), "base"), bytes.Repeat([]byte("original "), blockBytes/3)
	if err := os.WriteFile(path, original, 0o400); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		o, err := New(path)
		if err != nil {
			t.Fatal(err)
		}
		f := o.files[""]
		f.changes.memoryLimit = rapid.Int64Range(0, 4).Draw(t, "blocks in memory") * blockBytes
		model, place := slices.Clone(original), rapid.IntRange(0, 4*blockBytes)
		grow := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...) }
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				at, b := place.Draw(t, "at"), bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, 1+place.Draw(t, "size"))
				_, err = f.WriteAt(b, int64(at))
				grow(at + len(b))
				copy(model[at:], b)
			},
			"truncate": func(t *rapid.T) {
				size := place.Draw(t, "size")
				err = f.Truncate(int64(size))
				grow(size)
				model = model[:size]
			},
			"": func(t *rapid.T) {
				got := make([]byte, len(model)+1)
				if n, end := f.ReadAt(got, 0); err != nil || !errors.Is(end, io.EOF) || !bytes.Equal(got[:n], model) {
					t.Fatalf("read %d bytes that are not the %d wanted: %v, %v", n, len(model), err, end)
				}
			},
		})
		if err := o.Close(); err != nil {
			t.Fatal(err)
		}
	})
}
