package route

// Glob reports whether text matches a pattern as Redis reads it: * is any bytes, ? is one, [a-c] and
// [^a-c] are sets, and \ escapes. It takes at most len(pattern) × len(text) steps.
func Glob(pattern, text string) bool {
	p, t := 0, 0
	starP, starT := -1, 0 // where to try again, with the latest * taking one more byte
	for t < len(text) {
		if p < len(pattern) && pattern[p] == '*' {
			if p++; p == len(pattern) {
				return true
			}
			starP, starT = p, t
		} else if size, ok := matchByte(pattern[p:], text[t]); ok {
			p, t = p+size, t+1
		} else if starP >= 0 {
			starT++
			p, t = starP, starT
		} else {
			return false
		}
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// matchByte matches the element that pattern starts with, and returns its length.
func matchByte(pattern string, c byte) (size int, ok bool) {
	switch {
	case pattern == "":
		return 0, false
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == c
	case pattern[0] != '[':
		return 1, pattern[0] == c
	}
	i, negated := 1, len(pattern) > 1 && pattern[1] == '^'
	if negated {
		i++
	}
	for ; i < len(pattern) && pattern[i] != ']'; i++ {
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
			ok = ok || pattern[i] == c
		case i+2 < len(pattern) && pattern[i+1] == '-':
			ok = ok || min(pattern[i], pattern[i+2]) <= c && c <= max(pattern[i], pattern[i+2])
			i += 2
		default:
			ok = ok || pattern[i] == c
		}
	}
	return min(i+1, len(pattern)), ok != negated // a set that is not closed ends with the pattern
}
