package resp_test

import "testing"

// No id follows the greatest, so a read that has just ended there says nothing about where a range starts.
func TestRangesAtTheGreatestID(t *testing.T) {
	const greatest = "18446744073709551615-18446744073709551615"
	const entry = "[[" + greatest + " [a b]]]"
	s := start(t)
	s.dial().check("XADD v "+greatest+" a b", greatest)
	for range 2 {
		s.dial().check(
			"XRANGE v - +", entry,
			"XRANGE v "+greatest+" "+greatest, entry,
			"XRANGE v - ("+greatest, "[]",
			"XREVRANGE v + "+greatest, entry,
			"XREAD STREAMS v 18446744073709551615-18446744073709551614", "[[v "+entry+"]]",
			"XTRIM v MINID "+greatest, ":0",
		)
		s.restart()
	}
	s.dial().check("XRANGE v - +", entry, "XDEL v "+greatest, ":1")
}
