package store_test

import (
	"os"
	"strings"
	"testing"

	_ "github.com/coney/coney/broker" // it imports every package that declares statements
	"github.com/coney/coney/internal/store"
)

// statements.txt has the key of every write that a release could put in a cluster's log. A key is the statement's
// name and a checksum of its SQL text.
func TestEveryStatementOfAReleasedLogIsStillKnown(t *testing.T) {
	text, err := os.ReadFile("../../testdata/formats/statements.txt")
	keys := strings.Fields(string(text))
	if len(keys) == 0 {
		t.Fatalf("the list is empty: %v", err)
	}
	for _, key := range keys {
		if !store.KnowsStatement(key) {
			t.Errorf("%s was renamed, changed or removed: keep its name and text registered in a retired.go", key)
		}
	}
}
