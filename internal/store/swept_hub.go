package store

// The swept tables that hold what a target knows about its origins.
var (
	Origins       = sweptTables["origin"]
	LatestEntries = sweptTables["latest_entry"]
)
