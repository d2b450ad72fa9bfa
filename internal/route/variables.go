package route

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
)

// A key pattern is a Pattern with variables. It is compiled once, with an empty named group in the place of each
// variable, and the values are compared while it runs. So a value is never read as a regular expression, and any number
// of connections share one compiled pattern.

// Values has the value of each variable. An empty value matches nothing. A dot in a value matches a slash in a key, and
// not a dot, so that a value is never more than one word.
type Values struct{ Username, Vhost, ClientID string }

// variableNames is in the order of the fields of Values.
var variableNames = [...]string{"username", "vhost", "client_id"}

const groupPrefix = "variable_"

func variableGroup(name string) string { return "(?P<" + groupPrefix + name + ">)" }

// variableOrEscape finds a name in braces. It also finds the escapes, so that \p{Greek} and \{a} are not variables.
var variableOrEscape = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?s)\\[pPx]\{[^}]*\}|\\.|\{[A-Za-z_][\w-]*\}`)
})

// CompileKeyPattern is CompilePattern for a text that may have the variables {username}, {vhost} and {client_id}.
func CompileKeyPattern(text string) (*Pattern, error) {
	p, err := CompilePattern(text) // here a variable is literal text
	if err != nil {
		return nil, err
	}
	count := 0
	marked := variableOrEscape().ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '\\' {
			return found
		}
		name := found[1 : len(found)-1]
		if !slices.Contains(variableNames[:], name) {
			err = fault.Invalid("pattern %.64q has %.32s, which is not {username}, {vhost} or {client_id}", text, found)
		}
		count++
		return variableGroup(name)
	})
	if err != nil {
		return nil, err
	} else if count == 0 {
		return p, nil
	}
	p, err = compileBranches(marked, compileProgram)
	if err != nil || countVariables(marked) != count {
		return nil, fault.Invalid(`pattern %.64q has a variable inside [ ] or after \Q`, text)
	}
	return p, nil
}

// countVariables counts the groups of variables that a parser takes as groups.
func countVariables(marked string) (count int) {
	parsed, err := syntax.Parse(strings.ReplaceAll(marked, lookahead, "(?:"), syntax.Perl)
	if err != nil {
		return 0
	}
	for _, name := range parsed.CapNames() {
		if strings.HasPrefix(name, groupPrefix) {
			count++
		}
	}
	return count
}

// withoutVariables replaces the group of each variable with a letter.
func withoutVariables(marked string) string {
	for _, name := range variableNames {
		marked = strings.ReplaceAll(marked, variableGroup(name), "x")
	}
	return marked
}

// program is a compiled regular expression with variables. The Arg of an InstCapture is the number of its variable,
// from 1. All other groups have been turned into InstNop.
type program struct {
	*syntax.Prog
	anchored bool
}

func compileProgram(text string) (expression, error) {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return expression{}, err
	}
	names := parsed.CapNames()
	code, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return expression{}, err
	}
	for i := range code.Inst {
		if inst := &code.Inst[i]; inst.Op == syntax.InstCapture {
			name, isVariable := strings.CutPrefix(names[inst.Arg/2], groupPrefix)
			opens := inst.Arg%2 == 0
			inst.Arg = uint32(slices.Index(variableNames[:], name) + 1)
			if !isVariable || !opens || inst.Arg == 0 {
				inst.Op = syntax.InstNop
			}
		}
	}
	return expression{program: &program{code, startsAnchored(code)}}, nil
}

func startsAnchored(code *syntax.Prog) bool {
	inst := &code.Inst[code.Start]
	for inst.Op == syntax.InstNop {
		inst = &code.Inst[inst.Out]
	}
	return inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&syntax.EmptyBeginText != 0
}

// thread is an instruction that is due at a position in the key.
type thread struct {
	pc       uint32
	position int
}

// machine runs all the threads of a program in step, so that its time is linear in the length of the key.
type machine struct {
	visited      []int // for each instruction, 1 more than the position at which it last ran
	due, waiting []thread
}

var machines = sync.Pool{New: func() any { return new(machine) }}

func (p *program) matches(key string, values *Values) bool {
	first := thread{pc: uint32(p.Start)}
	// Most patterns start with ^ and have no choice to make for a while. That part needs only one thread.
	for p.anchored {
		inst := &p.Inst[first.pc]
		if inst.Op == syntax.InstMatch {
			return true
		} else if inst.Op == syntax.InstAlt {
			break
		}
		width, ok := advance(inst, key, first.position, values)
		if !ok {
			return false
		}
		first = thread{inst.Out, first.position + width}
	}
	m := machines.Get().(*machine)
	defer machines.Put(m)
	return m.run(p, first, key, values)
}

func (m *machine) run(p *program, first thread, key string, values *Values) bool {
	m.visited = append(m.visited[:0], make([]int, len(p.Inst))...)
	m.waiting = append(m.waiting[:0], first)
	for position := first.position; len(m.waiting) > 0; {
		m.due, m.waiting = m.waiting, m.due[:0]
		for i := 0; i < len(m.due); i++ {
			t := m.due[i]
			if t.position > position {
				m.waiting = append(m.waiting, t)
				continue
			} else if t.position < position || m.visited[t.pc] == position+1 {
				continue
			}
			m.visited[t.pc] = position + 1
			switch inst := &p.Inst[t.pc]; inst.Op {
			case syntax.InstMatch:
				return true
			case syntax.InstAlt:
				m.due = append(m.due, thread{inst.Out, position}, thread{inst.Arg, position})
			default:
				if width, ok := advance(inst, key, position, values); ok {
					m.due = append(m.due, thread{inst.Out, position + width})
				}
			}
		}
		if position == len(key) {
			break
		}
		_, width := utf8.DecodeRuneInString(key[position:])
		position += width
		if !p.anchored {
			m.waiting = append(m.waiting, thread{first.pc, position})
		}
	}
	return false
}

// advance runs an instruction that has one successor, and returns how many bytes of the key it takes.
func advance(inst *syntax.Inst, key string, position int, values *Values) (width int, ok bool) {
	next, width := utf8.DecodeRuneInString(key[position:])
	switch inst.Op {
	case syntax.InstNop:
		return 0, true
	case syntax.InstRune1:
		return width, width > 0 && next == inst.Rune[0]
	case syntax.InstRune, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
		return width, width > 0 && inst.MatchRune(next)
	case syntax.InstCapture:
		value := [...]string{values.Username, values.Vhost, values.ClientID}[inst.Arg-1]
		return len(value), startsWithValue(key[position:], value)
	case syntax.InstEmptyWidth:
		previous := rune(-1)
		if position > 0 {
			previous, _ = utf8.DecodeLastRuneInString(key[:position])
		}
		if width == 0 {
			next = -1
		}
		return 0, syntax.EmptyOp(inst.Arg)&^syntax.EmptyOpContext(previous, next) == 0
	}
	return 0, false
}

func startsWithValue(key, value string) bool {
	if value == "" || len(key) < len(value) {
		return false
	}
	for i := range len(value) {
		wanted := value[i]
		if wanted == '.' {
			wanted = '/'
		}
		if key[i] != wanted {
			return false
		}
	}
	return true
}
