// Package endure tests what docs/durability.md and docs/limits.md promise, over every protocol.
package endure
