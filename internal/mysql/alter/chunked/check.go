package chunked

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate/batch"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// subject is a statement and the large table that it writes.
type subject struct {
	dml   *dml
	ref   tableRef
	table *mysql.Table
}

func (s subject) refuse(why, wayOut string) error {
	return batch.Refuse(s.table.Name.String(), why, wayOut)
}

// checkText refuses what is wrong with the statement whatever its table is like.
func (s subject) checkText() error {
	d := s.dml
	switch {
	case d.tail.Find("LIMIT") >= 0:
		return s.refuse("its LIMIT would hold for each chunk", "leave it out")
	case d.tail.HasPrefix("ORDER"):
		return s.refuse("chunks go by the key, and not by its ORDER BY", "leave that out")
	case d.tokens.Contains(":"):
		return s.refuse("it assigns a variable, whose value no chunk could be resumed with", "")
	case d.head.Find("FOR", "PORTION") >= 0 || d.head.Find("DELETE", "HISTORY") >= 0:
		return s.refuse("it works on periods of rows", "")
	case d.unstableCall() != "":
		return batch.RefuseUnstable(s.table.Name.String(), d.unstableCall())
	}
	return nil
}

// checkReach refuses a statement whose chunks could not be rolled back, or would see each other's work.
func (s subject) checkReach(ctx context.Context, db *mysql.DB) error {
	r, err := reachOf(ctx, db, s.dml, s.ref, s.table)
	if err != nil {
		return err
	}
	if r.hidden != "" {
		return s.refuse("this account may not read the text of "+r.hidden+", which may read that table", "use an account that may")
	}
	for _, read := range r.reads {
		if read.table == db.Fold(s.table.Name) {
			return batch.RefuseSelfRead(s.table.Name.String(), read.by, "that table")
		}
	}
	for _, write := range r.writes {
		rows, err := db.Query(ctx, "SELECT engine FROM information_schema.tables WHERE engine <> 'InnoDB' AND table_schema = "+
			syntax.Literal(write.table.Schema)+" AND table_name = "+syntax.Literal(write.table.Name))
		if err != nil {
			return err
		}
		if len(rows) > 0 {
			return s.refuse(write.by+" writes "+write.table.String()+", whose engine "+rows[0].Text(0)+" cannot roll a chunk back", "change it to InnoDB")
		}
	}
	return s.checkCascades(ctx, db, r.reads)
}

// checkCascades refuses a statement that reads what its own foreign keys change.
func (s subject) checkCascades(ctx context.Context, db *mysql.DB, reads []use) error {
	own := db.Fold(s.table.Name)
	keys := slices.DeleteFunc(s.table.ForeignKeys(), func(fk mysql.ForeignKey) bool { return db.Fold(fk.Parent) != own || !s.setsOff(fk) })
	direct := len(keys)
	followed := map[syntax.Name]bool{own: true}
	for i := 0; i < len(keys); i++ {
		fk, child := keys[i], db.Fold(keys[i].Child)
		if child == own && fk.OnDelete != "CASCADE" && s.names(fk.Columns) {
			return s.refuse("foreign key "+fk.Name+" writes other rows of that table, which later chunks would then meet", "")
		}
		for _, read := range reads {
			ownChildren := s.dml.deletes && i < direct && read.place != nil && s.dml.readsOwnChildren(s.ref, *read.place, fk.ParentColumns, fk.Columns)
			if read.table == child && !ownChildren {
				return batch.RefuseSelfRead(s.table.Name.String(), read.by, child.Name+", which foreign key "+fk.Name+" changes")
			}
		}
		if followed[child] || s.dml.deletes && fk.OnDelete != "CASCADE" {
			continue
		}
		followed[child] = true
		more, err := db.Children(ctx, fk.Child)
		if err != nil {
			return err
		}
		keys = append(keys, slices.DeleteFunc(more, func(fk mysql.ForeignKey) bool {
			return s.dml.deletes && !fk.ActsOnDelete() || !s.dml.deletes && !fk.ActsOnUpdate()
		})...)
	}
	return nil
}

// setsOff reports whether the statement has a foreign key to its table change the children.
func (s subject) setsOff(fk mysql.ForeignKey) bool {
	if s.dml.deletes {
		return fk.ActsOnDelete()
	}
	return fk.ActsOnUpdate() && slices.ContainsFunc(fk.ParentColumns, s.assigns)
}

func (s subject) assigns(name string) bool {
	return slices.ContainsFunc(s.dml.assigned, func(c column) bool { return c.is(s.ref, name) })
}

// names reports whether the statement has the name of one of some columns.
func (s subject) names(columns []string) bool {
	return slices.ContainsFunc(s.dml.tokens, func(t syntax.Token) bool {
		return t.IsName() && slices.ContainsFunc(columns, func(name string) bool { return strings.EqualFold(name, t.Value()) })
	})
}
