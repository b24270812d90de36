package syntax

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Find returns every node of a type in a tree, each before its own children.
func Find[T proto.Message](tree proto.Message) []T {
	var found []T
	visit(tree.ProtoReflect(), func(m protoreflect.Message) {
		if node, ok := m.Interface().(T); ok {
			found = append(found, node)
		}
	})
	return found
}

// visit is here because package protorange spends most of its time on sorting fields and keeping a path.
func visit(m protoreflect.Message, do func(protoreflect.Message)) {
	do(m)
	if oneofs := m.Descriptor().Oneofs(); oneofs.Len() > 0 { // such a node has no other children
		if chosen := m.WhichOneof(oneofs.Get(0)); chosen != nil {
			visit(m.Get(chosen).Message(), do)
		}
		return
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Kind() != protoreflect.MessageKind || !m.Has(field):
		case field.IsList():
			list := m.Get(field).List()
			for j := range list.Len() {
				visit(list.Get(j).Message(), do)
			}
		default:
			visit(m.Get(field).Message(), do)
		}
	}
}

// Words returns the parts of a dotted name, or a list of names.
func Words(nodes []*pg.Node) []string {
	words := make([]string, len(nodes))
	for i, n := range nodes {
		words[i] = n.GetString_().GetSval()
	}
	return words
}

// RelationOf reads a dotted name as a relation's.
func RelationOf(name []*pg.Node) *pg.RangeVar {
	r := &pg.RangeVar{}
	for _, word := range Words(name) {
		r.Schemaname, r.Relname = r.Relname, word
	}
	return r
}

// Columns returns the names that a tree uses as columns of the table that it is about.
func Columns(tree proto.Message) []string {
	var names []string
	for _, ref := range Find[*pg.ColumnRef](tree) {
		names = append(names, Words(ref.Fields)[len(ref.Fields)-1])
	}
	for _, element := range Find[*pg.IndexElem](tree) {
		names = append(names, element.Name)
	}
	for _, c := range Find[*pg.Constraint](tree) {
		names = append(names, Words(slices.Concat(c.Keys, c.Including, c.FkAttrs))...)
	}
	return names
}

// RenameColumns gives other names to the columns of its own table that an index or a constraint names, as the server prints it.
func RenameColumns(tree proto.Message, rename func(string) string) {
	for _, ref := range Find[*pg.ColumnRef](tree) {
		RenameWords(ref.Fields, rename)
	}
	for _, element := range Find[*pg.IndexElem](tree) {
		if element.Name != "" {
			element.Name = rename(element.Name)
		}
	}
	if c, isConstraint := tree.(*pg.Constraint); isConstraint {
		RenameWords(slices.Concat(c.FkAttrs, c.FkDelSetCols), rename)
	}
}

// RenameWords changes a list of names in place.
func RenameWords(nodes []*pg.Node, rename func(string) string) {
	for _, n := range nodes {
		if word := n.GetString_(); word != nil {
			word.Sval = rename(word.Sval)
		}
	}
}

// IsColumn reports whether an expression is a column, or for an integer its cast to another.
func IsColumn(n *pg.Node, name string, integer bool) bool {
	integers := []string{"int2", "int4", "int8"}
	if cast := n.GetTypeCast(); cast != nil && integer && slices.Contains(integers, RelationOf(cast.TypeName.Names).Relname) {
		n = cast.Arg
	}
	return n.GetColumnRef() != nil && RelationOf(n.GetColumnRef().Fields).Relname == name
}

// ConstraintOf returns a column's first constraint of these types, or nil.
func ConstraintOf(definition *pg.ColumnDef, types ...pg.ConstrType) *pg.Constraint {
	for _, n := range definition.Constraints {
		if slices.Contains(types, n.GetConstraint().GetContype()) {
			return n.GetConstraint()
		}
	}
	return nil
}

// IsClock reports whether a constant is one that a date or a time reads as the present.
func IsClock(c *pg.A_Const) bool {
	return slices.Contains([]string{"now", "today", "tomorrow", "yesterday"}, strings.ToLower(strings.TrimSpace(c.GetSval().GetSval())))
}

// IsConstant reports whether an expression is a literal that always means the same, or a cast of one.
func IsConstant(expression *pg.Node) bool {
	if cast := expression.GetTypeCast(); cast != nil {
		return IsConstant(cast.Arg)
	}
	return expression.GetAConst() != nil && !IsClock(expression.GetAConst())
}
