package snapshot

import (
	"errors"
	"slices"
	"testing"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
)

func TestEveryTableWithASecretIsListed(t *testing.T) {
	c, err := reader.Connect(t.Context(), ":memory:")
	brokertest.Must(t, err)
	_, err = c.ExecContext(t.Context(), store.CreationScript())
	var tables []string
	brokertest.Must(t, errors.Join(err, c.SelectContext(t.Context(), &tables, `SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c
		WHERE t.type = 'table' AND (c.name GLOB '*password*' OR c.name GLOB '*secret*' OR c.name GLOB '*hash*')`), c.Close()))
	if len(tables) == 0 || slices.ContainsFunc(tables, func(name string) bool { return !slices.Contains(credentialTables, name) }) {
		t.Errorf("%q have secrets, and a snapshot leaves out %q", tables, credentialTables)
	}
}
