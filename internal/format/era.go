package format

import "strings"

// An era is the time that one copy of a file spends on one machine between two boots. Copies of a file give
// the same positions to different messages, so a message is identified by its origin, its era and its position.

// eraSeparator stands between an origin's identity and its era.
const eraSeparator = "@"

// InEra returns an origin's identity with its era, or the identity alone if era is empty.
func InEra(identity, era string) string {
	if era == "" {
		return identity
	}
	return identity + eraSeparator + era
}

// CutEra is the reverse of InEra.
func CutEra(origin string) (identity, era string) {
	identity, era, _ = strings.Cut(origin, eraSeparator)
	return identity, era
}
