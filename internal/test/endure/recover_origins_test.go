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
