package format

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// MigrationScript returns the transaction that brings a file from an earlier format to the present one. It drops
// the views first and creates the present ones last, so that a migration need only change the tables.
func MigrationScript(from int) string {
	var drop, create strings.Builder
	for _, view := range regexp.MustCompile(`(?ms)^CREATE VIEW (\w+).*?;\r?$`).FindAllStringSubmatch(Schema, -1) {
		drop.WriteString("DROP VIEW IF EXISTS " + view[1] + ";\n")
		create.WriteString(view[0] + "\n")
	}
	return fmt.Sprintf("BEGIN IMMEDIATE;\n%s%s\n%sPRAGMA user_version = %d; COMMIT",
		drop.String(), strings.Join(migrations[from-1:], "\n"), create.String(), Version)
}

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
