// Package roundtrip tests one property: whatever a client or the broker itself can store comes unchanged through
// every way of copying it.
package roundtrip
