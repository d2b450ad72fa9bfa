package route

import "strings"

// Glob reports whether text matches a Redis glob pattern: * matches any bytes, ? matches one byte, [a-c] and [^a-c] are
// sets, and \ escapes. It takes at most about len(pattern) × len(text) / 64 steps.
func Glob(pattern, text string) bool {
	p, t := 0, 0
	starP, starT := -1, 0 // where to backtrack to, with the latest * matching one more byte
	// Backtracking is usually fastest, but can take len(pattern) × len(text) steps. So it gets a limited number of
	// steps, and globBitParallel takes over when they run out.
	for steps := 4*(len(pattern)+len(text)) + 256; t < len(text); {
		if p < len(pattern) && pattern[p] == '*' {
			p++
			if p == len(pattern) {
				return true
			}
			starP, starT = p, t
			continue
		}
		size, ok := matchByte(pattern[p:], text[t])
		if ok {
			p, t = p+size, t+1
			continue
		}
		if starP < 0 {
			return false
		}
		steps -= p + size - starP
		if steps < 0 {
			return globBitParallel(pattern, text)
		}
		starT++
		p, t = starP, starT
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// globBitParallel is Glob without backtracking. It follows all possible matches at once: bit n of its state says that
// the first n elements of the pattern, not counting stars, match the text so far.
func globBitParallel(pattern, text string) bool {
	var elements []string
	stars := make([]uint64, len(pattern)/64+1) // the states that are followed by a star
	for rest := pattern; rest != ""; {
		size := 1
		if n := len(elements); rest[0] == '*' {
			stars[n/64] |= 1 << (n % 64)
		} else {
			size, _ = matchByte(rest, 0)
			elements = append(elements, rest[:size])
		}
		rest = rest[size:]
	}
	var reachedBy [256][]uint64 // for each byte value, the states that it can lead to; filled on first use
	state := make([]uint64, len(elements)/64+1)
	state[0] = 1
	for i := range len(text) {
		c := text[i]
		if reachedBy[c] == nil {
			reachedBy[c] = make([]uint64, len(state))
			for n, element := range elements {
				if _, ok := matchByte(element, c); ok {
					reachedBy[c][(n+1)/64] |= 1 << ((n + 1) % 64)
				}
			}
		}
		var carry uint64
		for w, bits := range state {
			state[w], carry = (bits<<1|carry)&reachedBy[c][w]|bits&stars[w], bits>>63
		}
	}
	return state[len(elements)/64]&(1<<(len(elements)%64)) != 0
}

// GlobPrefix returns the literal start of a pattern. Every text that matches the pattern has this prefix.
func GlobPrefix(pattern string) string {
	if i := strings.IndexAny(pattern, `*?[\`); i >= 0 {
		return pattern[:i]
	}
	return pattern
}

// matchByte reports whether c matches the first element of pattern, and returns the length of that element.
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
	return min(i+1, len(pattern)), ok != negated // a set with no ] runs to the end of the pattern
}
