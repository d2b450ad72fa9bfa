package snapshot

import "slices"

// CredentialTables names the tables that a snapshot leaves out.
func CredentialTables() []string { return slices.Clone(credentialTables) }
