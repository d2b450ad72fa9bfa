package format

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Migration returns the SQL that turns the tables of the format before version into those of version.
func Migration(version int) string { return migrations[version-2] }

// MigrationScript returns the SQL that brings a file to version from the format before it. Run it in a transaction. It
// drops the views first, so that a migration need only change the tables. The script for the present format then
// creates the present views.
func MigrationScript(version int) string {
	var drop, create strings.Builder
	for _, view := range regexp.MustCompile(`(?ms)^CREATE VIEW (\w+).*?;\r?$`).FindAllStringSubmatch(Schema, -1) {
		drop.WriteString("DROP VIEW IF EXISTS " + view[1] + ";\n")
		if version == Version {
			create.WriteString(view[0] + "\n")
		}
	}
	return fmt.Sprintf("%s%s\n%sPRAGMA user_version = %d", drop.String(), Migration(version), create.String(), version)
}

// MigrationBytes is a query that works on every format. It returns the most disk space that migrating the file takes:
// the new tables, and the rows that go into new indexes and tables, once in the WAL and once in the file.
const MigrationBytes = `SELECT (1 << 20) + 2 * (
	24 * (SELECT count(*) FROM delayed WHERE deliveries > 0) + 40 * (SELECT count(*) FROM lane) +
	(SELECT coalesce(sum(bytes), 0) FROM (SELECT 64 + 2 * max(length(CAST(name || stream AS BLOB))) AS bytes FROM origin_run GROUP BY target_id, name)))`

// AddedAfter reports whether a table came with a later format than version. If column is not empty, it reports
// whether that column was added to the table by a later format.
func AddedAfter(version int, table, column string) bool {
	addition := "CREATE TABLE " + table + " "
	if column != "" {
		addition = "ALTER TABLE " + table + " ADD COLUMN " + column + " "
	}
	later := migrations[min(max(version, 1), Version)-1:]
	return slices.ContainsFunc(later, func(script string) bool { return strings.Contains(script, addition) })
}
