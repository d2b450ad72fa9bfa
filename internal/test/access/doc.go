// Package access tries every operation of every transport as each kind of user. It has only tests.
package access
