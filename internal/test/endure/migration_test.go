package endure

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
)

// describeStored returns a file's format, and a summary of its schema and its messages.
func describeStored(t *testing.T, path string) (version int, summary string) {
	t.Helper()
	conn, err := reader.Connect(t.Context(), store.URI(path, ""))
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	must(t, conn.QueryRowContext(t.Context(), `SELECT user_version, concat_ws(' ', (SELECT total(length(sql)) FROM sqlite_schema),
		(SELECT total(checksum) FROM message WHERE flags & 1 = 0 AND key >> 45 IN (SELECT owner FROM lane)),
		(SELECT total(checksum) FROM entry), (SELECT total(checksum) FROM delayed)) FROM pragma_user_version`).Scan(&version, &summary))
	return version, summary
}

func TestAPowerCutAtAnyPointOfAMigration(t *testing.T) {
	t.Parallel()
	released, err := os.ReadFile("../../../testdata/formats/1.db")
	must(t, err)
	start := image{"coney.db": released}
	d, random := newDisk(start), rand.New(rand.NewPCG(1, 1))
	var cuts []image
	d.before = func(operation string) error {
		if operation != "read" && random.IntN(sampling()) == 0 || isSync(operation) {
			cuts = append(cuts, d.cut(random))
		}
		return nil
	}
	must(t, open(t, brokertest.Path(t), d.config(t)).Close())

	want, found := map[int]string{}, map[int]int{}
	_, want[1] = describeStored(t, start.save(t))
	_, want[format.Version] = describeStored(t, d.cached().save(t))
	for i, cut := range cuts {
		path := cut.save(t)
		version, summary := describeStored(t, path)
		found[version]++
		if summary != want[version] {
			t.Fatalf("cut %d left format %d with %s, want %s", i, version, summary, want[version])
		}
		if i%16 == 0 { // a check takes much longer than the rest
			report, err := repair.Check(t.Context(), path)
			if err != nil || len(report.Findings) > 0 {
				t.Fatalf("cut %d: %v, %v", i, report.Findings, err)
			}
		}
	}
	if len(found) != 2 {
		t.Errorf("the cuts left only these formats: %s", fmt.Sprint(found))
	}
	t.Logf("files left, by format: %v", found)
}
