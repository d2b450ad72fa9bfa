package endure

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/test/brokertest"
)

func TestAMergeRestoresWhatRecoverLeftOut(t *testing.T) {
	t.Parallel()
	put := func(n int) string {
		return fmt.Sprintf("PUT s origin=gw-1 origin-stream=7f@era origin-offset=%d origin-time=1 :%d", n, n)
	}
	path, recovered := brokertest.Path(t), brokertest.Path(t)
	s := open(t, path, core.Config{})
	s.dialAsAdmin().Do("STREAM s", put(0), put(1), put(2))
	s.closeAndCheck(path)
	db, err := sql.Open("sqlite", path)
	must(t, err)
	_, err = db.Exec(`UPDATE entry SET body = x'00' WHERE body = CAST('1' AS BLOB)`)
	must(t, errors.Join(err, db.Close()))
	_, err = repair.Recover(t.Context(), path, recovered)
	must(t, err)

	c := open(t, recovered, core.Config{}).dialAsAdmin()
	c.Expect(put(0), "duplicate=true")
	c.Expect(put(2), "duplicate=true")
	c.Expect("GAPS s", "first=1 last=1")
	c.Expect(put(1), "offset=3")
	c.Expect("GAPS s", "count=0")
}

func TestRecoverKeepsWhatATrimmedStreamHasReceivedAndMissed(t *testing.T) {
	t.Parallel()
	put := func(era string, n int) string {
		return fmt.Sprintf("PUT s origin=gw-1 origin-stream=7f@%s origin-offset=%d origin-time=1 :%d", era, n, n)
	}
	path, recovered := brokertest.Path(t), brokertest.Path(t)
	s := open(t, path, core.Config{})
	s.dialAsAdmin().Do("STREAM s", put("a", 2), put("a", 3), put("a", 4), put("b", 5), put("b", 6), "TRIM s max-length=4")
	s.closeAndCheck(path)
	db, err := sql.Open("sqlite", path)
	must(t, err)
	_, err = db.Exec(`UPDATE entry SET body = x'00' WHERE body = CAST('5' AS BLOB)`)
	must(t, errors.Join(err, db.Close()))
	_, err = repair.Recover(t.Context(), path, recovered)
	must(t, err)

	c := open(t, recovered, core.Config{}).dialAsAdmin()
	for _, part := range []string{"first=0 last=1", "first=5 last=5", "count=2"} {
		c.Expect("GAPS s", part)
	}
	c.Expect(put("a", 2), "duplicate=true") // it was trimmed, not lost
	c.Expect(put("a", 0), "offset=5")
	c.Expect(put("b", 5), "offset=6")
}
