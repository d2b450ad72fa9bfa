package route

import (
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// AnchoredPrefix returns a text with which every name that a Pattern matches starts, such as "jobs." for
// ^jobs\.\d+. It is empty if the pattern's text does not show one.
func AnchoredPrefix(pattern string) string {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat || len(parsed.Sub) < 2 || parsed.Sub[0].Op != syntax.OpBeginText {
		return ""
	}
	literal := parsed.Sub[1]
	if literal.Op != syntax.OpLiteral || literal.Flags&syntax.FoldCase != 0 {
		return ""
	}
	prefix, _, _ := strings.Cut(string(literal.Rune), string(utf8.RuneError)) // which matches any byte that is not UTF-8
	return prefix
}
