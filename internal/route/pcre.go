package route

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
)

// mark is a part of a pattern that Go's syntax lacks: a variable, or else a look-around.
type mark struct {
	variable        int // counts variableNames from 1
	behind, negated bool
}

var lookarounds = map[string]mark{"(?=": {}, "(?!": {negated: true}, "(?<=": {behind: true}, "(?<!": {behind: true, negated: true}}

// tokens match the next piece of a pattern, outside a character class and inside one.
var tokens = sync.OnceValues(func() (outside, inside *regexp.Regexp) {
	const (
		common = `\\Q.*?(?:\\E|$)|\\[pPx]\{[^}]*\}|\\[1-7][0-7]|\\.|\{[A-Za-z_][\w-]*\}`
		groups = `\(\?#[^)]*\)|\(\?<?[=!]|\(\?P?<\w+>|\(\?'\w+'|\(\?[A-Za-z-]*[:)]|\(\?P?.?|\(\*[A-Z]|\[\^?\]?`
	)
	return regexp.MustCompile(`(?s)^(?:` + common + `|` + groups + `|.)`), regexp.MustCompile(`(?s)^(?:` + common + `|\[:\^?[a-z]+:\]|.)`)
})

// translation rewrites a pattern from PCRE's syntax to Go's. Each mark becomes a capturing group, and no other group
// captures. So the number of a group is that of its mark.
type translation struct {
	text      string
	variables bool
	inClass   bool
	marks     []mark
}

func translate(text string, variables bool) (string, []mark, error) {
	t := translation{text: text, variables: variables}
	outside, inside := tokens()
	var out strings.Builder
	for rest := text; rest != ""; {
		next := outside
		if t.inClass {
			next = inside
		}
		token := rest[:1]
		if strings.ContainsAny(token, `\{([`) {
			token = next.FindString(rest)
		}
		rest = rest[len(token):]
		translated, err := t.token(token)
		if err != nil {
			return "", nil, err
		}
		out.WriteString(translated)
	}
	return out.String(), t.marks, nil
}

func unsupported(text, what string) error {
	return fault.Invalid("pattern %.64q has %s, which is not supported", text, what)
}

func (t *translation) token(token string) (string, error) {
	switch {
	case token[0] == '\\' && len(token) > 1:
		return t.escape(token)
	case token[0] == '{' && len(token) > 1 && t.variables:
		return t.variable(token)
	case t.inClass:
		t.inClass = token != "]"
	case token[0] == '[':
		t.inClass = true
	case token[0] == '(':
		return t.group(token)
	}
	return token, nil
}

func (t *translation) marked(m mark, group string) (string, error) {
	t.marks = append(t.marks, m)
	return group, nil
}

func (t *translation) variable(token string) (string, error) {
	index := slices.Index(variableNames[:], token[1:len(token)-1])
	if index < 0 {
		return "", fault.Invalid("pattern %.64q has %.32s, which is not {username}, {vhost} or {client_id}", t.text, token)
	} else if t.inClass {
		return "", t.misplacedVariable()
	}
	return t.marked(mark{variable: index + 1}, "()")
}

func (t *translation) misplacedVariable() error {
	return fault.Invalid(`pattern %.64q has a variable inside [ ] or after \Q`, t.text)
}

func (t *translation) group(token string) (string, error) {
	if m, found := lookarounds[token]; found {
		return t.marked(m, "(")
	}
	last := token[len(token)-1]
	isNamed := len(token) > len("(?P>") && (last == '>' || last == '\'')
	switch {
	case strings.HasPrefix(token, "(?#") && last == ')':
		return "", nil
	case token == "(" || token == "(?|" || isNamed:
		return "(?:", nil
	case token == "(?>":
		return "", unsupported(t.text, "an atomic group")
	case token == "(?(":
		return "", unsupported(t.text, "a conditional group")
	case token == "(?P=":
		return "", unsupported(t.text, "a back-reference")
	case token[1] == '*':
		return "", unsupported(t.text, "a verb in (* )")
	case token == "(?R)" || token == "(?P>" || strings.ContainsRune("&+-0123456789", rune(last)):
		return "", unsupported(t.text, "recursion")
	case (last == ':' || last == ')') && strings.ContainsAny(token, "xXJ"):
		return "", unsupported(t.text, "a flag other than i, m, s and U")
	}
	return token, nil
}

const horizontalSpace = `\t \xA0`

func (t *translation) escape(token string) (string, error) {
	if quoted, found := strings.CutPrefix(token, `\Q`); found {
		isQuoted := func(name string) bool { return strings.Contains(quoted, "{"+name+"}") }
		if t.variables && slices.ContainsFunc(variableNames[:], isQuoted) {
			return "", t.misplacedVariable()
		}
		return strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSuffix(quoted, `\E`)), "-", `\-`), nil
	}
	switch letter := token[1:]; {
	case letter[0] >= utf8.RuneSelf || len(letter) == 1 && strings.ContainsAny(letter, "FIJMOTYijmqy"): // these stand for themselves
		return letter, nil
	case letter == "E" || letter == "K":
		return "", nil
	case letter == "e":
		return `\x1B`, nil
	case letter == "h" && t.inClass:
		return horizontalSpace, nil
	case t.inClass || len(letter) > 1:
		return token, nil
	case letter == "h":
		return "[" + horizontalSpace + "]", nil
	case letter == "H":
		return "[^" + horizontalSpace + "]", nil
	case letter == "N":
		return `[^\n]`, nil
	case letter == "Z":
		return t.marked(mark{}, `(\n?\z)`)
	case strings.ContainsAny(letter, "123456789gk"):
		return "", unsupported(t.text, "a back-reference")
	case strings.ContainsAny(letter, "GRVXco"):
		return "", unsupported(t.text, "the escape "+token)
	}
	return token, nil
}
