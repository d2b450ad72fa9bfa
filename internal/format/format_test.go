package format

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	_ "modernc.org/sqlite"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// emptyFile returns a database in memory that has the schema.
func emptyFile(t *testing.T) *sqlx.DB {
	t.Helper()
	db, err := sqlx.Open("sqlite", ":memory:")
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	db.SetMaxOpenConns(1)
	_, err = db.Exec(CreationScript())
	must(t, err)
	return db
}

func selectTexts(t *testing.T, db *sqlx.DB, query string, args ...any) (all []string) {
	t.Helper()
	must(t, db.Select(&all, query, args...))
	return all
}

func TestTheEmbeddedSchemaIsTheOneAtTheRoot(t *testing.T) {
	root, err := os.ReadFile("../../schema.sql")
	if err != nil || string(root) != Schema {
		t.Errorf("they differ (%v): run go generate ./internal/format", err)
	}
}

func TestEveryTableIsListedOnce(t *testing.T) {
	inSchema := selectTexts(t, emptyFile(t), `SELECT name FROM sqlite_schema WHERE type = 'table'`)
	for _, name := range inSchema {
		if TableNamed(name) == nil {
			t.Errorf("table %s is not in Tables", name)
		}
	}
	for i := range Tables {
		if table := &Tables[i]; !slices.Contains(inSchema, table.Name) || TableNamed(table.Name) != table {
			t.Errorf("table %s is not in schema.sql, or is in Tables twice", table.Name)
		}
	}
}

func TestATableIsListedAfterItsParents(t *testing.T) {
	earlier := map[string]Table{}
	for _, table := range Tables {
		for _, parent := range table.Parents {
			for _, name := range parent.Tables {
				if earlier[name].ID == "" {
					t.Errorf("%s belongs to %s, which must come before it and have an ID", table.Name, name)
				}
				if earlier[name].Access == Secret && table.Access != Secret {
					t.Errorf("%s belongs to the secret table %s, so it must be secret too", table.Name, name)
				}
			}
		}
		for _, name := range table.KeyedBy {
			if earlier[name].Owner == "" {
				t.Errorf("%s is keyed by %s, which must come before it and have an Owner", table.Name, name)
			}
		}
		earlier[table.Name] = table
	}
}

func TestEveryIDSecretAndChecksumIsDeclared(t *testing.T) {
	// These columns look like ids, and neither identify their row nor name its parent.
	otherIDs := []string{
		"meta.id", "paused.id", "frozen.id", "replica.id", // always 1
		"meta.next_id", "frozen.next_id",
		"mqtt_packet.packet_id",   // MQTT's own number for a packet
		"group_pending.member_id", // the entries stay pending when their member is deleted
	}
	db := emptyFile(t)
	for _, table := range Tables {
		columns := func(condition string) []string {
			return selectTexts(t, db, `SELECT name FROM pragma_table_info(?) WHERE `+condition, table.Name)
		}
		for _, column := range columns(`type = 'INTEGER' AND (name IN ('id', 'key') OR name GLOB '*_id')`) {
			isParent := slices.ContainsFunc(table.Parents, func(p Parent) bool { return p.Column == column })
			isDeclared := isParent || column == table.ID || column == "key" && table.IsKeyed()
			if !isDeclared && !slices.Contains(otherIDs, table.Name+"."+column) {
				t.Errorf("%s.%s is not declared as an ID, a parent or a key", table.Name, column)
			}
		}
		if secrets := columns(`name GLOB '*password*' OR name GLOB '*secret*' OR name GLOB '*hash*'`); secrets != nil && table.Access != Secret {
			t.Errorf("%s has the columns %q, and is not Secret", table.Name, secrets)
		}
		if hasChecksum := columns(`name = 'checksum'`) != nil; hasChecksum == (table.Holds == Bookkeeping) {
			t.Errorf("the field Holds of %s does not match its columns", table.Name)
		}
	}
}

func TestTheSQLOfEveryTableRuns(t *testing.T) {
	db := emptyFile(t)
	queries := []string{`SELECT ` + HighestID(), AdvanceScript("main"), RecountScript()}
	for _, table := range Tables {
		parts := []string{table.IsOrphan(), table.IsGarbage("main"), table.Owner, table.FirstStored, table.Sweep.Size, table.Sweep.Order, table.Sweep.Row}
		parts = slices.DeleteFunc(parts, func(sql string) bool { return sql == "" })
		queries = append(queries, Expand(`SELECT `+strings.Join(parts, ", ")+` FROM `+table.Name+` t`))
	}
	for _, query := range queries {
		if _, err := db.Exec(query); err != nil {
			t.Errorf("%s: %v", query, err)
		}
	}
}

func TestSQLPacksKeysAsGoDoes(t *testing.T) {
	db := emptyFile(t)
	query := Expand(`SELECT $KEY(?1, ?2), $OWNER(?3), $POSITION(?3), $LAST_KEY(?1), $OWNER_COUNT - 1,
		?3 $OF_OWNER(?1), ?3 $OF_OWNER((?1 - 1)), ?3 $FROM_POSITION(?1, ?2)`)
	for _, owner := range []int64{1, 77, MaxOwner} {
		for _, position := range []int64{0, 5, MaxPosition} {
			key := Key(owner, position)
			if Owner(key) != owner || Position(key) != position {
				t.Errorf("owner %d and position %d come back as %d and %d", owner, position, Owner(key), Position(key))
			}
			var got [8]int64
			must(t, db.QueryRow(query, owner, position, key).Scan(&got[0], &got[1], &got[2], &got[3], &got[4], &got[5], &got[6], &got[7]))
			if want := [...]int64{key, owner, position, Key(owner, MaxPosition), MaxOwner, 1, 0, 1}; got != want {
				t.Errorf("owner %d and position %d gave %d, want %d", owner, position, got, want)
			}
		}
	}
}

func TestTheViewAndTheMacroCountTheSameMessages(t *testing.T) {
	db := emptyFile(t)
	// The head is at 4, positions 1 and 2 are pending, and a restart has dropped the transient messages below 6.
	_, err := db.Exec(Expand(`INSERT INTO vhost (id, name) VALUES (1, '/');
		INSERT INTO destination (id, vhost_id, name, kind, options) VALUES (2, 1, 'q', 'queue', '{}');
		INSERT INTO lane VALUES (3, 2, 0, 4, 8, 6, 0, 0, 0, 0, 0);
		INSERT INTO delivery (key, last_key, consumer, time, deliveries, state) VALUES ($KEY(3, 1), $KEY(3, 2), 'c', 0, 1, NULL);
		INSERT INTO message (key, time, checksum, flags, body) SELECT $KEY(3, value), 0, 0, value % 2, x'' FROM json_each('[0,1,2,3,4,5,6,7]')`))
	must(t, err)
	for _, query := range []string{
		`SELECT position FROM queue_messages ORDER BY 1`,
		Expand(`SELECT $POSITION(key) FROM lane l, message m WHERE $MESSAGE_COUNTS ORDER BY 1`),
	} {
		if got := strings.Join(selectTexts(t, db, query), " "); got != "2 4 6 7" {
			t.Errorf("%s gave %s", query, got)
		}
	}
}

// A view that read a whole table for each of its rows would take quadratic time.
func TestNoViewReadsAWholeTableForEachRow(t *testing.T) {
	hasFewRows := regexp.MustCompile(`^SCAN (meta|part)$|CONSTANT ROW|VIRTUAL TABLE`)
	db := emptyFile(t)
	for _, view := range selectTexts(t, db, `SELECT name FROM sqlite_schema WHERE type = 'view'`) {
		var plan []struct {
			ID, Parent, NotUsed int
			Detail              string
		}
		must(t, db.Select(&plan, `EXPLAIN QUERY PLAN SELECT * FROM `+view))
		runsForEachRow := map[int]bool{} // by the id of a step: the steps under it that are still to come
		for _, step := range plan {
			isScan := strings.HasPrefix(step.Detail, "SCAN ") && !hasFewRows.MatchString(step.Detail)
			if isScan && runsForEachRow[step.Parent] {
				t.Errorf("for each row, the view %s does this: %s", view, step.Detail)
			}
			runsForEachRow[step.ID] = strings.HasPrefix(step.Detail, "CORRELATED ")
			runsForEachRow[step.Parent] = runsForEachRow[step.Parent] || isScan
		}
	}
}
