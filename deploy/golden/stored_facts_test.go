package golden

import (
	"cmp"
	"encoding"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/bundle"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// offNode are the fields of a Snapshot that no agent fills in, and that no bundle therefore has.
var offNode = []string{"Cluster", "Events", "Saved"}

// A stored bundle has a snapshot as JSON, where a field that has been renamed is lost in silence, and a constant that has moved means something else.
// So a file lists every field and every constant that a bundle of this version can hold, and -update only adds to it.
func TestTheFactsCanStillReadEveryStoredBundle(t *testing.T) {
	s := &scene{t: t}
	path := fmt.Sprintf("../../agent/bundle/testdata/version-%d-facts.txt", bundle.Version)
	content, err := os.ReadFile(path)
	s.must(err)
	stored := slices.DeleteFunc(strings.Split(string(content), "\n"), func(line string) bool { return line == "" })

	shape := &shape{t: t, constants: constantsOfFacts(s)}
	shape.add("", reflect.TypeFor[facts.Snapshot]())
	for _, line := range stored {
		if !slices.Contains(shape.lines, line) {
			t.Errorf("stored bundles have %q, which the facts no longer read. Keep a field's old name as its JSON tag, and a constant's value. "+
				"If only a constant's name has changed, or no rule needs the field, edit %s.", line, path)
		}
	}
	added := slices.DeleteFunc(shape.lines, func(line string) bool { return slices.Contains(stored, line) })
	if *update {
		s.must(os.WriteFile(path, []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(append(stored, added...)))), "\n")+"\n"), 0o644))
	} else if len(added) > 0 {
		t.Errorf("bundles now also have %q; run go test ./deploy/golden -update", added)
	}
}

// shape has a line for each value in a type's JSON, and one for each constant that such a value can be.
type shape struct {
	t *testing.T
	// constants has "NAME = VALUE" by the name of their type.
	constants map[string][]string
	lines     []string
}

func (s *shape) add(path string, t reflect.Type) {
	isOurs := t.PkgPath() == reflect.TypeFor[facts.Snapshot]().PkgPath()
	if isOurs {
		s.lines = append(s.lines, s.constants[t.Name()]...)
	}
	switch kind := t.Kind(); {
	case t.PkgPath() != "" && !isOurs:
		s.lines = append(s.lines, path+" "+t.String())
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		s.lines = append(s.lines, path+" text")
	case kind == reflect.Pointer:
		s.add(path, t.Elem())
	case kind == reflect.Slice:
		s.add(path+"[]", t.Elem())
	case kind == reflect.Array:
		s.add(fmt.Sprintf("%s[%d]", path, t.Len()), t.Elem())
	case kind == reflect.Map:
		s.add(path+"{key}", t.Key())
		s.add(path+"{}", t.Elem())
	case kind == reflect.Struct:
		s.addFields(path, t)
	case kind == reflect.Interface || kind == reflect.Func || kind == reflect.Chan:
		s.t.Errorf("%s is of the kind %s, which a bundle cannot hold", path, kind)
	default:
		s.lines = append(s.lines, path+" "+kind.String())
	}
}

func (s *shape) addFields(path string, t reflect.Type) {
	// VisibleFields leaves out a field that another hides, as encoding/json does.
	visible := reflect.VisibleFields(t)
	for field := range t.Fields() {
		if field.Anonymous && field.Type.Kind() == reflect.Struct {
			for _, inner := range reflect.VisibleFields(field.Type) {
				if found, ok := t.FieldByName(inner.Name); !inner.Anonymous && (!ok || found.Index[0] != field.Index[0]) {
					s.t.Errorf("%s.%s.%s is hidden by another field of that name, so a bundle would lack it", path, field.Name, inner.Name)
				}
			}
		}
	}
	for _, field := range visible {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case path == "" && slices.Contains(offNode, field.Name):
		case !field.IsExported() || tag == "-":
			s.t.Errorf("%s.%s is left out of JSON, so a bundle would lack it", path, field.Name)
		case !field.Anonymous || field.Type.Kind() != reflect.Struct || tag != "":
			s.add(path+"."+cmp.Or(tag, field.Name), field.Type)
		}
	}
}

func constantsOfFacts(s *scene) map[string][]string {
	paths, err := filepath.Glob("../../probes/facts/*.go")
	s.must(err)
	positions := token.NewFileSet()
	var files []*ast.File
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(positions, path, nil, 0)
		s.must(err)
		files = append(files, file)
	}
	// The constants that matter here need no import, so the errors for want of those are ignored.
	pkg, _ := (&types.Config{IgnoreFuncBodies: true, Error: func(error) {}}).Check("facts", positions, files, nil)
	constants := map[string][]string{}
	for _, name := range pkg.Scope().Names() {
		if constant, ok := pkg.Scope().Lookup(name).(*types.Const); ok {
			if named, ok := constant.Type().(*types.Named); ok {
				constants[named.Obj().Name()] = append(constants[named.Obj().Name()], name+" = "+constant.Val().ExactString())
			}
		}
	}
	return constants
}
