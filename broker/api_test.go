package broker_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// apiFiles hold what an app can use. The other files of queue and stream are the engines, which need the
// store's transaction.
var apiFiles = []string{"broker/*.go", "message/*.go", "transport/*/*.go", "queue/options.go", "stream/options.go", "stream/position.go"}

func typesOf(fields *ast.FieldList) string {
	var all []string
	for i := 0; fields != nil && i < len(fields.List); i++ {
		all = append(all, slices.Repeat([]string{types.ExprString(fields.List[i].Type)}, max(len(fields.List[i].Names), 1))...)
	}
	return "(" + strings.Join(all, ", ") + ")"
}

func declarations(file *ast.File) (all []string) {
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			if strings.Contains(typesOf(n.Type.Params), "core.") { // no other module can name an internal type
				return false
			}
			if receiver := strings.Trim(typesOf(n.Recv), "()"); n.Recv == nil || ast.IsExported(strings.TrimPrefix(receiver, "*")) {
				all = append(all, strings.TrimPrefix(receiver+".", ".")+n.Name.Name+typesOf(n.Type.Params)+" "+typesOf(n.Type.Results))
			}
			return false
		case *ast.ValueSpec:
			for _, name := range n.Names {
				all = append(all, name.Name)
			}
		case *ast.TypeSpec:
			fields, isStruct := n.Type.(*ast.StructType)
			if !isStruct {
				all = append(all, n.Name.Name+" "+types.ExprString(n.Type))
				return false
			}
			all = append(all, n.Name.Name+" struct")
			for _, f := range fields.Fields.List {
				if f.Names == nil {
					all = append(all, n.Name.Name+" embeds "+types.ExprString(f.Type))
				}
				for _, name := range f.Names {
					all = append(all, n.Name.Name+"."+name.Name+" "+types.ExprString(f.Type))
				}
			}
		}
		return true
	})
	return all
}

// Each line of api.txt is a promise for good, so a new one is added by hand.
func TestTheAPIIsWhatWasPromised(t *testing.T) {
	text, err := os.ReadFile("../testdata/api.txt")
	must(t, err)
	promised := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		promised[strings.TrimSpace(line)] = true
	}
	for _, pattern := range apiFiles {
		names, err := filepath.Glob("../" + pattern)
		must(t, err)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			must(t, err)
			for _, declared := range declarations(file) {
				line := file.Name.Name + ": " + strings.TrimSuffix(declared, " ()")
				if !promised[line] {
					t.Errorf("not promised: %s", line)
				}
				delete(promised, line)
			}
		}
	}
	for line := range promised {
		t.Errorf("promised and gone: %s", line)
	}
}
