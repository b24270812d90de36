package ddl

import (
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// KeepIndexes gives clauses that change nothing that shows. They stop the server from treating an
// index as one that it made for a foreign key, which it would build anew for another such key.
func KeepIndexes(names []string) []string {
	clauses := make([]string, len(names))
	for i, name := range names {
		clauses[i] = "RENAME INDEX " + syntax.Ident(name) + " TO " + syntax.Ident(name)
	}
	return clauses
}

// PerChild gives one in-place ALTER for each table among the keys' children.
func PerChild(keys []mysql.ForeignKey, clauses func(mysql.ForeignKey) []string) []string {
	var statements []string
	for i, first := range keys {
		if slices.IndexFunc(keys, func(fk mysql.ForeignKey) bool { return fk.Child == first.Child }) < i {
			continue
		}
		var all []string
		for _, fk := range keys[i:] {
			if fk.Child == first.Child {
				all = append(all, slices.DeleteFunc(clauses(fk), func(c string) bool { return slices.Contains(all, c) })...)
			}
		}
		statements = append(statements, Alter(first.Child, all, InPlace))
	}
	return statements
}

// AddKeys adds foreign keys without touching a row or an index. It needs foreign_key_checks off.
func AddKeys(keys []mysql.ForeignKey) []string {
	return PerChild(keys, func(fk mysql.ForeignKey) []string { return append(KeepIndexes(fk.Indexes), fk.Add()) })
}

// DropKeys drops foreign keys, and leaves their indexes.
func DropKeys(keys []mysql.ForeignKey) []string {
	return PerChild(keys, func(fk mysql.ForeignKey) []string { return []string{"DROP FOREIGN KEY " + syntax.Ident(fk.Name)} })
}
