package reader_test

import (
	"fmt"
	"testing"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/stream"
)

func TestASummaryOfVeryManyOriginsIsBounded(t *testing.T) {
	b, path := filled(t, 0, stream.Options{})
	must(t, b.Close())
	// The first origin has entries at both ends, which different transactions read. Each of the others has one entry.
	alter(t, path, `WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 70000)
		INSERT INTO entry (key, time, checksum, id_seq, flags, origin, origin_time, body)
		SELECT (owner << 45) + i, 0, 0, i, 0, printf('gw-%05d', i % 70000), iif(i = 70000, -1, i), x'' FROM n, stream`)
	summary, err := open(t, path).Inspect(t.Context())
	must(t, err)
	o := summary.Destinations[0].Origins
	if got := fmt.Sprint(o.Count, o.Incomplete, len(o.Items)); got != "50000 true 1000" {
		t.Fatal(got)
	}
	if want := (reader.OriginContent{Origin: "gw-00000", Entries: 2, First: reader.Time(-1), Last: reader.Time(0)}); o.Items[0] != want {
		t.Errorf("got %v, want %v", o.Items[0], want)
	}
}
