package route

import (
	"regexp/syntax"
	"slices"
	"sync"
	"unicode/utf8"
)

// program is a compiled regular expression with marks. An InstCapture stands for a mark, and its Arg is the number of a
// variable, from 0, or firstLook plus the number of a look-around.
type program struct {
	*syntax.Prog
	anchored bool
	// backward says that the expression is reversed, and reads a key from its end.
	backward bool
}

const firstLook = uint32(len(variableNames))

// look is a look-ahead or a look-behind.
type look struct {
	negated bool
	// everywhere reaches its match at each position where the look-around's expression holds. For a look-ahead it runs
	// backward. So one pass over a key answers for all positions.
	everywhere *program
	// ahead answers for one position, and can stop early. A look-behind has none.
	ahead *program
}

// compileMarked compiles a translated pattern, and adds its look-arounds to p.
func (p *Pattern) compileMarked(parsed *syntax.Regexp, marks []mark) (*program, error) {
	if err := p.extractMarks(parsed, marks); err != nil {
		return nil, err
	}
	return compileProgram(parsed, false)
}

// extractMarks empties each capturing group, and numbers it as a program's Arg.
func (p *Pattern) extractMarks(re *syntax.Regexp, marks []mark) (err error) {
	for _, sub := range re.Sub {
		if err := p.extractMarks(sub, marks); err != nil {
			return err
		}
	}
	if re.Op != syntax.OpCapture {
		return nil
	}
	m, inner := marks[re.Cap-1], re.Sub[0]
	if m.variable > 0 {
		re.Cap = m.variable - 1
		return nil
	}
	l := look{negated: m.negated}
	if l.everywhere, err = compileProgram(inner, !m.behind); err == nil && !m.behind {
		l.ahead, err = compileProgram(inner, false)
	}
	re.Cap, re.Sub = int(firstLook)+len(p.looks), []*syntax.Regexp{{Op: syntax.OpEmptyMatch}}
	p.looks = append(p.looks, l)
	return err
}

func compileProgram(re *syntax.Regexp, backward bool) (*program, error) {
	if backward {
		re = reversed(re)
	}
	code, err := syntax.Compile(re.Simplify())
	if err != nil {
		return nil, err
	}
	for i := range code.Inst {
		inst := &code.Inst[i]
		if inst.Op != syntax.InstCapture {
			continue
		}
		if closes := inst.Arg%2 == 1; closes {
			inst.Op = syntax.InstNop
		}
		inst.Arg /= 2
	}
	return &program{code, startsAnchored(code), backward}, nil
}

func reversed(re *syntax.Regexp) *syntax.Regexp {
	back := *re
	back.Sub = nil
	for _, sub := range slices.Backward(re.Sub) {
		back.Sub = append(back.Sub, reversed(sub))
	}
	if re.Op == syntax.OpLiteral {
		back.Rune = slices.Clone(re.Rune)
		slices.Reverse(back.Rune)
	}
	return &back
}

func startsAnchored(code *syntax.Prog) bool {
	inst := &code.Inst[code.Start]
	for inst.Op == syntax.InstNop {
		inst = &code.Inst[inst.Out]
	}
	return inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&syntax.EmptyBeginText != 0
}

// search is one match of a pattern against a key.
type search struct {
	key    string
	values *Values
	looks  []look
	// asked has a bit for each of the first look-aheads, which is set once it has been tried at a position.
	asked uint64
	// holds has, for each look-around that has made its pass, whether its expression holds at each position.
	holds [][]bool
}

// thread is an instruction that is due when its program has read so many bytes of the key.
type thread struct {
	pc   uint32
	read int
}

// machine runs all the threads of a program in step, so that its time is linear in the length of the key.
type machine struct {
	visited      []int // for each instruction, 1 more than the bytes that were read when it last ran
	due, waiting []thread
}

var machines = sync.Pool{New: func() any { return new(machine) }}

// matches reports whether a forward program matches at a position or, unless it is anchored there, after it.
func (s *search) matches(p *program, position int, anchored bool) bool {
	first := thread{uint32(p.Start), position}
	// Most patterns start with ^ and have no choice to make for a while. That part needs only one thread.
	for anchored {
		inst := &p.Inst[first.pc]
		if inst.Op == syntax.InstMatch {
			return true
		} else if inst.Op == syntax.InstAlt {
			break
		}
		width, ok := s.advance(p, inst, first.read)
		if !ok {
			return false
		}
		first = thread{inst.Out, first.read + width}
	}
	return s.run(p, first, anchored, nil)
}

// run reports whether a program matches. If ends is not nil, it goes on instead, and notes each position where a match ends.
func (s *search) run(p *program, first thread, anchored bool, ends []bool) bool {
	m := machines.Get().(*machine)
	defer machines.Put(m)
	m.visited = append(m.visited[:0], make([]int, len(p.Inst))...)
	m.waiting = append(m.waiting[:0], first)
	for read := first.read; len(m.waiting) > 0; {
		m.due, m.waiting = m.waiting, m.due[:0]
		if s.step(m, p, read) {
			if ends == nil {
				return true
			}
			ends[s.position(p, read)] = true
		}
		if read == len(s.key) {
			break
		}
		_, width := s.next(p, read)
		read += width
		if !anchored {
			m.waiting = append(m.waiting, thread{first.pc, read})
		}
	}
	return false
}

// step runs the threads that are due, and reports whether one has matched.
func (s *search) step(m *machine, p *program, read int) (matched bool) {
	for i := 0; i < len(m.due); i++ {
		t := m.due[i]
		if t.read > read {
			m.waiting = append(m.waiting, t)
			continue
		} else if t.read < read || m.visited[t.pc] == read+1 {
			continue
		}
		m.visited[t.pc] = read + 1
		switch inst := &p.Inst[t.pc]; inst.Op {
		case syntax.InstMatch:
			matched = true
		case syntax.InstAlt:
			m.due = append(m.due, thread{inst.Out, read}, thread{inst.Arg, read})
		default:
			if width, ok := s.advance(p, inst, read); ok {
				m.due = append(m.due, thread{inst.Out, read + width})
			}
		}
	}
	return matched
}

func (s *search) position(p *program, read int) int {
	if p.backward {
		return len(s.key) - read
	}
	return read
}

func (s *search) next(p *program, read int) (_ rune, width int) {
	if p.backward {
		return utf8.DecodeLastRuneInString(s.key[:len(s.key)-read])
	}
	return utf8.DecodeRuneInString(s.key[read:])
}

// advance runs an instruction that has one successor, and returns how many bytes of the key it takes.
func (s *search) advance(p *program, inst *syntax.Inst, read int) (width int, ok bool) {
	switch inst.Op {
	case syntax.InstNop:
		return 0, true
	case syntax.InstRune1:
		next, width := s.next(p, read)
		return width, width > 0 && next == inst.Rune[0]
	case syntax.InstRune, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
		next, width := s.next(p, read)
		return width, width > 0 && inst.MatchRune(next)
	case syntax.InstEmptyWidth:
		return 0, syntax.EmptyOp(inst.Arg)&^contextAt(s.key, s.position(p, read)) == 0
	case syntax.InstCapture:
		position := s.position(p, read)
		if inst.Arg >= firstLook {
			index := int(inst.Arg - firstLook)
			return 0, s.lookHolds(index, position) != s.looks[index].negated
		}
		value := [...]string{s.values.Username, s.values.Vhost, s.values.ClientID}[inst.Arg]
		if p.backward {
			position -= len(value)
		}
		return len(value), position >= 0 && startsWithValue(s.key[position:], value)
	}
	return 0, false
}

// lookHolds reports whether a look-around's expression holds at a position. Most look-aheads follow a ^ and are asked
// only once, so the first question is answered without a pass over the whole key.
func (s *search) lookHolds(index, position int) bool {
	l := &s.looks[index]
	if bit := uint64(1) << index; l.ahead != nil && bit&^s.asked != 0 {
		s.asked |= bit
		return s.matches(l.ahead, position, true)
	}
	if s.holds == nil {
		s.holds = make([][]bool, len(s.looks))
	}
	if s.holds[index] == nil {
		s.holds[index] = make([]bool, len(s.key)+1)
		s.run(l.everywhere, thread{pc: uint32(l.everywhere.Start)}, false, s.holds[index])
	}
	return s.holds[index][position]
}

func contextAt(key string, position int) syntax.EmptyOp {
	previous, next := rune(-1), rune(-1)
	if position > 0 {
		previous, _ = utf8.DecodeLastRuneInString(key[:position])
	}
	if position < len(key) {
		next, _ = utf8.DecodeRuneInString(key[position:])
	}
	return syntax.EmptyOpContext(previous, next)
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
