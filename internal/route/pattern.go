package route

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// These limit a Pattern, and with it the time that a match takes.
const (
	// MaxPatternBytes limits the length of a Pattern's text.
	MaxPatternBytes = 4096
	// maxPatternParts limits the characters, classes and operators of a pattern whose counted repetitions are written out.
	maxPatternParts = 10_000
)

// Pattern is a regular expression, in PCRE's syntax, that may match anywhere in a name. Matching takes time linear in
// the length of the name, also with look-ahead and look-behind. What only backtracking can match, such as a
// back-reference, is refused.
type Pattern struct {
	everything bool
	// A pattern without look-around or variables is plain. Any other has a program.
	plain   *regexp.Regexp
	program *program
	looks   []look
}

// Values has the value of each variable of a key pattern. The values are compared while the pattern runs. So a value is
// never read as a regular expression, and any number of connections share one compiled pattern.
//
// An empty value matches nothing. A dot in a value matches a slash in a key, and not a dot, so that a value is never
// more than one word.
type Values struct{ Username, Vhost, ClientID string }

// variableNames is in the order of the fields of Values.
var variableNames = [...]string{"username", "vhost", "client_id"}

// CompilePattern returns a Pattern, or says what is wrong with its text.
func CompilePattern(text string) (*Pattern, error) { return compile(text, dialect{}) }

// CompileKeyPattern is CompilePattern for a text that may have the variables {username}, {vhost} and {client_id}.
func CompileKeyPattern(text string) (*Pattern, error) { return compile(text, dialect{variables: true}) }

// CompileStoredPattern is CompilePattern for a text from the file, which an earlier release may have accepted without
// a limit on its repetitions.
func CompileStoredPattern(text string) (*Pattern, error) {
	return compile(text, dialect{anySize: true})
}

type dialect struct{ variables, anySize bool }

// ErrMalformed is the kind of error for a text that is not a regular expression in PCRE's syntax either.
var ErrMalformed = fmt.Errorf("%w: not a regular expression", message.ErrInvalid)

// CheckPattern returns the error of CompilePattern, or with variables that of CompileKeyPattern, at a part of their cost.
func CheckPattern(text string, variables bool) error {
	_, _, _, err := parse(text, dialect{variables: variables})
	return err
}

func parse(text string, d dialect) (translated string, parsed *syntax.Regexp, marks []mark, err error) {
	if len(text) > MaxPatternBytes {
		return "", nil, nil, fault.New(message.ErrTooLarge, "pattern %.32q… is longer than %d bytes", text, MaxPatternBytes)
	}
	if translated, marks, err = translate(text, d.variables); err != nil {
		return "", nil, nil, err
	}
	if parsed, err = syntax.Parse(translated, syntax.Perl); err != nil {
		err = explain(text, err)
	} else if parsed.MaxCap() != len(marks) { // the pieces on both sides of a dropped \E have joined into other syntax
		err = unsupported(text, `\E, \K or a comment in the middle of other syntax`)
	} else if !d.anySize && countParts(parsed) > maxPatternParts {
		err = fault.New(message.ErrTooLarge, "pattern %.64q has more than %d parts when its repetitions are written out", text, maxPatternParts)
	}
	return translated, parsed, marks, err
}

func compile(text string, d dialect) (*Pattern, error) {
	translated, parsed, marks, err := parse(text, d)
	if err != nil {
		return nil, err
	}
	p := &Pattern{everything: text == ".*"}
	if len(marks) == 0 {
		p.plain, err = regexp.Compile(translated)
	} else {
		p.program, err = p.compileMarked(parsed, marks)
	}
	if err != nil {
		return nil, explain(text, err)
	}
	return p, nil
}

func explain(text string, err error) error {
	wrong, ok := errors.AsType[*syntax.Error](err)
	switch {
	case !ok:
		return fault.Invalid("pattern %.64q is not a regular expression", text)
	case wrong.Code == syntax.ErrInvalidRepeatOp && strings.HasSuffix(wrong.Expr, "+"):
		return unsupported(text, "the possessive quantifier "+wrong.Expr)
	case wrong.Code == syntax.ErrInvalidRepeatSize:
		return fault.Invalid("pattern %.64q repeats by %.32s: a count is at most 1000, nested counts multiplied, and the smaller comes first", text, wrong.Expr)
	case !slices.Contains(malformations, wrong.Code):
		return unsupported(text, fmt.Sprintf("%.32q (%s)", wrong.Expr, wrong.Code))
	case !strings.Contains(text, wrong.Expr): // it quotes the translation
		return fault.New(ErrMalformed, "pattern %.64q is not a regular expression: %s", text, wrong.Code)
	}
	return fault.New(ErrMalformed, "pattern %.64q is not a regular expression: %s at %.32q", text, wrong.Code, wrong.Expr)
}

// malformations are the errors of Go's parser that PCRE has too.
var malformations = []syntax.ErrorCode{
	syntax.ErrMissingBracket, syntax.ErrMissingParen, syntax.ErrUnexpectedParen, syntax.ErrMissingRepeatArgument, syntax.ErrTrailingBackslash,
}

func countParts(re *syntax.Regexp) int {
	count := 1
	if re.Op == syntax.OpLiteral {
		count = len(re.Rune)
	}
	for _, sub := range re.Sub {
		count += countParts(sub)
	}
	if re.Op == syntax.OpRepeat {
		count *= max(re.Min, re.Max, 1)
	}
	return count
}

// Matches reports whether the pattern matches a name.
func (p *Pattern) Matches(name string) bool { return p.MatchesWith(name, &Values{}) }

// MatchesWith is Matches for a pattern from CompileKeyPattern.
func (p *Pattern) MatchesWith(name string, values *Values) bool {
	switch {
	case p.everything:
		return true
	case p.plain != nil:
		return p.plain.MatchString(name)
	}
	s := search{key: name, values: values, looks: p.looks}
	return s.matches(p.program, 0, p.program.anchored)
}

// AnchoredPrefix returns a prefix of every name that a pattern matches, such as "jobs." for ^jobs\.\d+. It returns ""
// unless the pattern starts with ^ and a literal.
func AnchoredPrefix(pattern string) string {
	translated, _, err := translate(pattern, false)
	if err != nil {
		return ""
	}
	parsed, err := syntax.Parse(translated, syntax.Perl)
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
