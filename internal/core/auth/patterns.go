package auth

import "github.com/coney/coney/internal/route"

// patternCache holds recently compiled patterns by their text, so that the users who have one rule share its memory.
type patternCache map[string]*route.Pattern

const maxCachedPatterns = 256

func (cache patternCache) get(text string, compile func(string) (*route.Pattern, error)) (*route.Pattern, error) {
	if known := cache[text]; known != nil {
		return known, nil
	}
	pattern, err := compile(text)
	if err != nil {
		return nil, err
	}
	if len(cache) >= maxCachedPatterns {
		clear(cache)
	}
	cache[text] = pattern
	return pattern, nil
}

// CompilePattern is [route.CompilePattern] with a cache.
func (all *Users) CompilePattern(text string) (*route.Pattern, error) {
	return all.namePatterns.get(text, route.CompilePattern)
}

// CompileKeyPattern is [route.CompileKeyPattern] with a cache.
func (all *Users) CompileKeyPattern(text string) (*route.Pattern, error) {
	return all.keyPatterns.get(text, route.CompileKeyPattern)
}
