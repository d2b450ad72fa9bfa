package broker_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Each line of api.txt is a permanent promise, so a new line is added by hand.
func TestTheAPIIsWhatWasPromised(t *testing.T) {
	text, err := os.ReadFile("../testdata/api.txt")
	must(t, err)
	promised := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "\r", "")), "\n")
	actual := describeAPI(publicPackages(t))
	for _, line := range actual {
		if !slices.Contains(promised, line) {
			t.Errorf("not promised: %s", line)
		}
	}
	for _, line := range promised {
		if !slices.Contains(actual, line) {
			t.Errorf("promised and gone: %s", line)
		}
	}
}

// publicPackages returns the compiler's view of every package that another module can import.
func publicPackages(t *testing.T) (public []*types.Package) {
	t.Helper()
	list := func(args ...string) []string {
		out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
		must(t, err)
		return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
	}
	paths := slices.DeleteFunc(list("-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "../..."), isInternal)
	compiled := list(append([]string{"-export", "-f", "{{.Export}}"}, paths...)...)
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(compiled[slices.Index(paths, path)])
	})
	for _, path := range paths {
		p, err := reader.Import(path)
		must(t, err)
		public = append(public, p)
	}
	return public
}

func isInternal(path string) bool { return strings.Contains(path, "/internal/") }

// isEngine reports whether most of a package's exported names are for the broker only. Such a package's API is the
// types that the other packages' API mentions, with their constants. A function that is for the broker only must have a
// parameter of an internal type.
func isEngine(p *types.Package) bool { return p.Name() == "queue" || p.Name() == "stream" }

// api collects the lines of api.txt.
type api struct {
	lines []string
	seen  map[types.Object]bool
}

func describeAPI(packages []*types.Package) []string {
	a := api{seen: map[types.Object]bool{}}
	for _, engines := range []bool{false, true} {
		for _, p := range packages {
			for _, name := range p.Scope().Names() {
				object := p.Scope().Lookup(name)
				_, isFunc := object.(*types.Func)
				if object.Exported() && isEngine(p) == engines && (!engines || isFunc || a.hasSeenType(object)) {
					a.describe(object)
				}
			}
		}
	}
	return a.lines
}

// hasSeenType reports whether an object is a value of an API type of its own package.
func (a *api) hasSeenType(object types.Object) bool {
	named, isNamed := object.Type().(*types.Named)
	return isNamed && named.Obj().Pkg() == object.Pkg() && a.seen[named.Obj()]
}

func (a *api) add(of types.Object, format string, args ...any) {
	a.lines = append(a.lines, of.Pkg().Name()+": "+fmt.Sprintf(format, args...))
}

// describe adds all that a program can depend on about an object.
func (a *api) describe(object types.Object) {
	if a.seen[object] {
		return
	}
	a.seen[object] = true
	switch o := object.(type) {
	case *types.Const:
		a.add(o, "%s", o.Name())
		a.add(o, "%s const %s = %s", o.Name(), a.typeName(o, o.Type()), o.Val().ExactString())
	case *types.Var:
		a.add(o, "%s", o.Name())
		a.add(o, "%s var %s", o.Name(), a.typeName(o, o.Type()))
	case *types.Func:
		a.describeFunc(o)
	case *types.TypeName:
		a.describeType(o)
	}
}

func (a *api) describeFunc(f *types.Func) {
	signature := f.Signature()
	if isInternal(signature.Params().String()) { // no other module can name an internal type
		return
	}
	name := f.Name() + typeParameters(signature.TypeParams())
	if signature.Recv() != nil {
		name = a.typeName(f, signature.Recv().Type()) + "." + name
	}
	parameters, results := a.typeNames(f, signature.Params()), a.typeNames(f, signature.Results())
	if signature.Variadic() {
		last := &parameters[len(parameters)-1]
		*last = "..." + strings.TrimPrefix(*last, "[]")
	}
	a.add(f, "%s", strings.TrimSuffix(name+"("+strings.Join(parameters, ", ")+") ("+strings.Join(results, ", ")+")", " ()"))
}

func (a *api) describeType(o *types.TypeName) {
	named, isNamed := o.Type().(*types.Named)
	if !isNamed {
		a.add(o, "%s = %s", o.Name(), a.typeName(o, types.Unalias(o.Type())))
		return
	}
	for method := range named.Methods() {
		if method.Exported() {
			a.describe(method)
		}
	}
	name := o.Name() + typeParameters(named.TypeParams())
	fields, isStruct := named.Underlying().(*types.Struct)
	if !isStruct {
		a.add(o, "%s %s", name, a.typeName(o, named.Underlying()))
		return
	}
	a.add(o, "%s struct", name)
	if types.Comparable(named) && !mayGainAnyField.MatchString(name) {
		a.add(o, "%s comparable", name)
	}
	a.describeFields(o, fields)
}

// mayGainAnyField matches the names of settings, reports and handles. Any other struct that can be compared, or be a
// map's key, must stay so.
var mayGainAnyField = regexp.MustCompile(`(Options|Limits|Info|Result|Broker|Vhost)$`)

func (a *api) describeFields(o *types.TypeName, fields *types.Struct) {
	name := o.Name()
	for i := range fields.NumFields() {
		switch field := fields.Field(i); {
		case field.Embedded() && !field.Exported():
			a.describePromoted(o, field.Type())
		case field.Embedded():
			a.add(o, "%s embeds %s", name, a.typeName(o, field.Type()))
		case field.Exported():
			a.add(o, "%s.%s %s", name, field.Name(), a.typeName(o, field.Type()))
			if tag, found := reflect.StructTag(fields.Tag(i)).Lookup("json"); found {
				a.add(o, "%s.%s json %q", name, field.Name(), tag)
			}
		}
	}
}

// describePromoted adds the fields and methods that a struct gets from a type that it embeds under an unexported name.
func (a *api) describePromoted(o *types.TypeName, embedded types.Type) {
	if pointer, isPointer := embedded.(*types.Pointer); isPointer {
		embedded = pointer.Elem()
	}
	if fields, isStruct := embedded.Underlying().(*types.Struct); isStruct {
		a.describeFields(o, fields)
	}
	for _, receiver := range []types.Type{embedded, types.NewPointer(embedded)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				a.describe(method.Obj())
			}
		}
	}
}

func typeParameters(list *types.TypeParamList) string {
	var all []string
	for p := range list.TypeParams() {
		all = append(all, p.String()+" "+p.Constraint().String())
	}
	if all == nil {
		return ""
	}
	return "[" + strings.Join(all, ", ") + "]"
}

func (a *api) typeNames(user types.Object, tuple *types.Tuple) (names []string) {
	for v := range tuple.Variables() {
		names = append(names, a.typeName(user, v.Type()))
	}
	return names
}

// typeName returns a type as it is written in the package of the object that uses it. The module's types that it
// mentions are part of the API too, wherever they are declared, so it describes them.
func (a *api) typeName(user types.Object, t types.Type) string {
	a.describeMentioned(t)
	return types.TypeString(t, func(p *types.Package) string {
		if p == user.Pkg() {
			return ""
		}
		return p.Name()
	})
}

func (a *api) describeMentioned(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if p := t.Obj().Pkg(); p != nil && strings.HasPrefix(p.Path(), module) {
			a.describe(t.Obj())
		}
		for argument := range t.TypeArgs().Types() {
			a.describeMentioned(argument)
		}
	case *types.Signature:
		for _, v := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			a.describeMentioned(v.Type())
		}
	case *types.Map:
		a.describeMentioned(t.Key())
		a.describeMentioned(t.Elem())
	case interface{ Elem() types.Type }: // a pointer, slice, array or channel
		a.describeMentioned(t.Elem())
	}
}
