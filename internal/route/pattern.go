package route

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// MaxPatternBytes limits the length of a Pattern's text, and with it the time that a match takes.
const MaxPatternBytes = 4096

// Pattern is a regular expression that may match anywhere in a name. Matching takes linear time, so look-around is not
// supported in general. The exceptions are the forms with which RabbitMQ's users exclude names: ^(?!amq\.).*, the same
// after a literal prefix, and ^((?!tmp).)*$.
type Pattern struct {
	alternatives []alternative
	everything   bool
}

// alternative is one branch of a Pattern. It matches a name that matches wanted and none of excluded.
type alternative struct {
	wanted   expression
	excluded []expression
}

// expression is a regular expression without look-ahead. It has a program in a pattern with variables.
type expression struct {
	plain   *regexp.Regexp
	program *program
}

func compilePlain(text string) (expression, error) {
	plain, err := regexp.Compile(text)
	return expression{plain: plain}, err
}

func (e expression) matches(name string, values *Values) bool {
	if e.program != nil {
		return e.program.matches(name, values)
	}
	return e.plain.MatchString(name)
}

const lookahead = "(?!"

// CompilePattern returns a Pattern, or says what is wrong with its text.
func CompilePattern(text string) (*Pattern, error) {
	if len(text) > MaxPatternBytes {
		return nil, fault.New(message.ErrTooLarge, "pattern %.32q… is longer than %d bytes", text, MaxPatternBytes)
	}
	return compileBranches(text, compilePlain)
}

func compileBranches(text string, compile func(string) (expression, error)) (*Pattern, error) {
	whole, err := compile(text)
	if err == nil {
		return &Pattern{[]alternative{{wanted: whole}}, text == ".*"}, nil
	}
	if !strings.Contains(text, lookahead) {
		if wrong, ok := errors.AsType[*syntax.Error](err); ok {
			return nil, fault.Invalid("pattern %.64q is not a regular expression: %s at %.32q", text, wrong.Code, wrong.Expr)
		}
		return nil, fault.Invalid("pattern %.64q is not a regular expression", text)
	}
	p := &Pattern{}
	for rest, more := text, true; more; {
		var branch string
		branch, rest, more = cutOutside(rest, '|')
		a, ok := compileExclusion(branch, compile)
		if !ok {
			return nil, fault.Invalid(`pattern %.64q is not a regular expression, or has (?! elsewhere than in ^(?!x), ^prefix(?!x) or ^((?!x).)*$`, text)
		}
		p.alternatives = append(p.alternatives, a)
	}
	return p, nil
}

// compileExclusion compiles one branch of a pattern, which may use the supported forms of (?!.
func compileExclusion(text string, compileOne func(string) (expression, error)) (a alternative, ok bool) {
	ok = true
	compile := func(part string) expression {
		compiled, err := compileOne(part)
		ok = ok && err == nil
		return compiled
	}
	prefix, rest, excludes := strings.Cut(text, lookahead)
	word, after, _ := cutOutside(rest, ')')
	excludesAnywhere := (prefix == "^(" || prefix == "^(?:") && after == ".)*$"
	if excludesAnywhere {
		a = alternative{compile(""), []expression{compile(word)}}
		return a, ok
	}
	if excludes && !isAnchoredLiteral(withoutVariables(prefix)) {
		return a, false
	}
	for excludes {
		word, after, closed := cutOutside(rest, ')')
		if !closed {
			return a, false
		}
		a.excluded = append(a.excluded, compile(prefix+"(?:"+word+")"))
		rest, excludes = strings.CutPrefix(after, lookahead)
	}
	compile(rest) // rest must be valid alone, or a leading * would apply to the prefix
	a.wanted = compile(prefix + rest)
	return a, ok
}

func isAnchoredLiteral(text string) bool {
	literal, anchored := strings.CutPrefix(text, "^")
	parsed, err := syntax.Parse(literal, syntax.Perl)
	return anchored && err == nil && (parsed.Op == syntax.OpLiteral || parsed.Op == syntax.OpEmptyMatch)
}

// cutOutside cuts an expression at the first mark that is not escaped, and is outside any character class or group.
func cutOutside(text string, mark byte) (before, after string, found bool) {
	depth, inClass := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case inClass:
			inClass = c != ']'
		case c == mark && depth == 0:
			return text[:i], text[i+1:], true
		case c == '[':
			inClass = true
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return text, "", false
}

// Matches reports whether the pattern matches a name.
func (p *Pattern) Matches(name string) bool { return p.MatchesWith(name, &Values{}) }

// MatchesWith is Matches for a pattern from CompileKeyPattern.
func (p *Pattern) MatchesWith(name string, values *Values) bool {
	return p.everything || slices.ContainsFunc(p.alternatives, func(a alternative) bool {
		return a.wanted.matches(name, values) && !slices.ContainsFunc(a.excluded, func(x expression) bool { return x.matches(name, values) })
	})
}

// AnchoredPrefix returns a prefix of every name that a pattern matches, such as "jobs." for ^jobs\.\d+. It returns ""
// unless the pattern starts with ^ and a literal.
func AnchoredPrefix(pattern string) string {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat || len(parsed.Sub) < 2 || parsed.Sub[0].Op != syntax.OpBeginText {
		return ""
	}
	literal := parsed.Sub[1]
	if literal.Op != syntax.OpLiteral || literal.Flags&syntax.FoldCase != 0 {
		return ""
	}
	prefix, _, _ := strings.Cut(string(literal.Rune), string(utf8.RuneError)) // U+FFFD also matches any byte that is not UTF-8
	return prefix
}
