package format

import "strings"

// Table says what the tools need to know about a table, beyond its CREATE statement. The SQL in its fields may use
// the macros of [Expand].
type Table struct {
	Name   string
	Access Access
	// ID is the column that holds the row's id from meta.next_id, by which its children refer to it.
	ID string
	// Parents are the rows that a row belongs to. A snapshot leaves a row out with any of its parents, and
	// recover drops a row whose parent is missing.
	Parents []Parent
	// OutlivesParents says that a row stays until it expires, so a missing parent is not damage.
	OutlivesParents bool
	// LiveView is the view of the rows that count, if the tables deleted and deleted_vhost can hide some.
	LiveView string

	// Owner is SQL for the owner id that a row stands for, in the tables lane, stream and list.
	Owner string
	// KeyedBy is set if the column key holds a [Key]. It names the tables whose Owner those keys may have.
	KeyedBy []string
	// Sweep is set for a swept table: one whose rows are listed in garbage, and then deleted a slice at a time.
	Sweep Sweep

	Holds Content
	// HoldsCopies says that the rows repeat messages of another table, or are the patterns for such messages. They are
	// not counted as messages.
	HoldsCopies bool
	// FirstStored is SQL for the time by which a snapshot of a span of time chooses rows. Empty keeps all rows.
	FirstStored string
	// OutsideDestinations says that the rows hold or count messages of no queue, stream or list. A snapshot of chosen
	// destinations leaves them out.
	OutsideDestinations bool
	// RemembersMessages says that the rows hold ids or checksums of messages, which the broker needs only to drop
	// duplicates. A snapshot that filters or redacts messages leaves them out.
	RemembersMessages bool
	// ErrorText is a column with the text of an error, which may quote a message. A redacted snapshot hides it.
	ErrorText string
	// ListsDeletions says that the rows list other rows that are being deleted. A snapshot has neither kind.
	ListsDeletions bool
	// PerNode says that the rows are about the node or the process that holds the file, so no copy of the file keeps them.
	PerNode bool
}

// Access says who may see a table's rows.
type Access uint8

const (
	// Private rows are closed to the SQL that the console and the HTTP API run.
	Private Access = iota
	// Public rows are open to that SQL, which the views need.
	Public
	// Secret rows hold passwords, keys or users. They are private, and a snapshot has them only if it is a backup.
	Secret
)

// Content says which checksum a table's rows have.
type Content uint8

const (
	// Bookkeeping rows have no checksum.
	Bookkeeping Content = iota
	// Messages are rows for a [Coder].
	Messages
	// ListItems have an [ItemChecksum].
	ListItems
)

// Parent is a column that holds the ID of a row in one of these tables.
type Parent struct {
	Column string
	Tables []string
}

// Sweep says how a slice of a swept table is deleted. Its texts are part of statements that a cluster's log
// identifies by their text, so they must not change once they are released.
type Sweep struct {
	// Size is SQL for the bytes of a row.
	Size string
	// Order and Row are for a table that is not keyed. Order lists the columns of a unique index that gives the
	// rows of one parent in a fixed order. Row lists the columns of the primary key.
	Order, Row string
}

// TableNamed returns one of [Tables], or nil.
func TableNamed(name string) *Table {
	for i := range Tables {
		if Tables[i].Name == name {
			return &Tables[i]
		}
	}
	return nil
}

// IsKeyed reports whether the table's column key holds a [Key].
func (t *Table) IsKeyed() bool { return t.KeyedBy != nil }

// IsSwept reports whether the table garbage can list the table's rows.
func (t *Table) IsSwept() bool { return t.Sweep.Size != "" }

// SweptBy returns the column of a swept table to which garbage.first and garbage.last refer.
func (t *Table) SweptBy() string {
	if t.IsKeyed() {
		return "key"
	}
	return t.Parents[0].Column
}

// IsGarbage returns an SQL condition that is true of a row t if the table garbage in this database lists it.
func (t *Table) IsGarbage(database string) string {
	if !t.IsSwept() {
		return "0"
	}
	return `EXISTS (SELECT 1 FROM ` + database + `.garbage g WHERE g.heap = '` + t.Name + `' AND t.` + t.SweptBy() + ` BETWEEN g.first AND g.last)`
}

// Owners returns a query of the owner ids under which a keyed table may have rows.
func (t *Table) Owners() string {
	var queries []string
	for _, name := range t.KeyedBy {
		queries = append(queries, `SELECT `+TableNamed(name).Owner+` FROM `+name)
	}
	return Expand(strings.Join(queries, " UNION "))
}

// LostOwners returns a query of each owner that has rows in a keyed table and is not among [Table.Owners]. The
// query jumps from one owner to the next, and does not read all their rows.
func (t *Table) LostOwners() string {
	return Expand(`WITH RECURSIVE o(owner) AS (SELECT $OWNER(min(key)) FROM ` + t.Name + `
		UNION ALL SELECT (SELECT $OWNER(min(key)) FROM ` + t.Name + ` WHERE key > $LAST_KEY(owner)) FROM o WHERE owner NOT NULL LIMIT $OWNER_COUNT)
		SELECT owner FROM o WHERE owner NOT NULL AND owner NOT IN (` + t.Owners() + `)`)
}

// IsOrphan returns an SQL condition that is true of a row t whose owner, or one of whose parents, is missing.
func (t *Table) IsOrphan() string {
	if t.IsKeyed() {
		return Expand(`t.key IN (SELECT k.key FROM (` + t.LostOwners() + `) o CROSS JOIN ` + t.Name + ` k ON k.key $OF_OWNER(o.owner))`)
	}
	condition := "0"
	for _, parent := range t.Parents {
		condition += " OR 1"
		for _, name := range parent.Tables {
			condition += ` AND t.` + parent.Column + ` NOT IN (SELECT ` + TableNamed(name).ID + ` FROM ` + name + `)`
		}
	}
	if t.LiveView != "" { // a deleted row may outlast its vhost
		return `(` + condition + `) AND t.` + t.ID + ` IN (SELECT ` + t.ID + ` FROM ` + t.LiveView + `)`
	}
	return `(` + condition + `)`
}

// HighestID returns an SQL expression for the highest id that any row has or refers to. In a sound file,
// meta.next_id is above it.
func HighestID() string {
	expression := "max(0"
	add := func(table, column string) {
		expression += `, coalesce((SELECT max(` + column + `) FROM ` + table + `), 0)`
	}
	for i := range Tables {
		t := &Tables[i]
		if t.ID != "" {
			add(t.Name, t.ID)
		}
		for _, parent := range t.Parents {
			add(t.Name, parent.Column)
		}
	}
	return expression + ")"
}
