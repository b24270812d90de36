package rehearsal

import (
	"cmp"
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// part is the relation that a statement names in order to change a part of a table: the table itself, or its index or sequence.
type part struct {
	name *pg.RangeVar
	// words is the dotted name, if the statement has it in that form. It ends with so many words after the relation's.
	words *pg.List
	after int
}

// wordsAfterRelation are the kinds of objects whose names begin with a relation's.
var wordsAfterRelation = map[pg.ObjectType]int{
	pg.ObjectType_OBJECT_TABLE: 0, pg.ObjectType_OBJECT_INDEX: 0, pg.ObjectType_OBJECT_SEQUENCE: 0,
	pg.ObjectType_OBJECT_COLUMN: 1, pg.ObjectType_OBJECT_TABCONSTRAINT: 1, pg.ObjectType_OBJECT_TRIGGER: 1, pg.ObjectType_OBJECT_POLICY: 1,
}

// partOf returns nil for a statement that changes no part of a table.
func partOf(n *pg.Node) *part {
	alter := n.GetAlterTableStmt()
	if alter.GetObjtype() == pg.ObjectType_OBJECT_TYPE || n.GetRenameStmt().GetRenameType() == pg.ObjectType_OBJECT_ATTRIBUTE {
		return nil
	}
	name := cmp.Or(alter.GetRelation(), n.GetRenameStmt().GetRelation(), n.GetAlterObjectSchemaStmt().GetRelation(),
		n.GetCreateTrigStmt().GetRelation(), n.GetRuleStmt().GetRelation(), n.GetAlterSeqStmt().GetSequence())
	if name != nil {
		return &part{name: name}
	}
	kind, object := n.GetCommentStmt().GetObjtype(), n.GetCommentStmt().GetObject()
	if drop := n.GetDropStmt(); len(drop.GetObjects()) == 1 && wordsAfterRelation[drop.RemoveType] > 0 {
		kind, object = drop.RemoveType, drop.Objects[0]
	}
	after, ofRelation := wordsAfterRelation[kind]
	words := object.GetList()
	if !ofRelation || len(words.GetItems()) <= after {
		return nil
	}
	return &part{name: syntax.RelationOf(words.Items[:len(words.Items)-after]), words: words, after: after}
}

// followPart repeats a statement that changes a part of a table on its clone.
func (r *Rehearsal) followPart(ctx context.Context, st syntax.Statement, target *Target) error {
	if err := r.noteRedefined(ctx, st); err != nil {
		return err
	}
	node := st.Clone().Node
	p := partOf(node)
	relation, err := r.Clones.Resolve(ctx, p.name)
	if err != nil {
		return err
	}
	ofTable := relation.HasRows() || relation.Table != relation.OID
	if !ofTable {
		r.Skip()
		if sequence := node.GetAlterSeqStmt(); sequence != nil {
			target.Objects = []Object{{Kind: AlteredSequence, Name: sequence.Sequence}}
		}
		return nil
	}
	live := r.Clones.Live(relation)
	failure := r.change(ctx, live, func() error { return r.runOnPart(ctx, node, p) })
	if failure != nil {
		r.Skip()
	}
	if live == 0 || r.Clones.made.standIns[live] == 0 {
		return nil
	}
	target.Kind = PartOfTable
	target.OID = live
	target.Moves = relation.HasRows() && (node.GetAlterObjectSchemaStmt() != nil || node.GetRenameStmt().GetRenameType() == pg.ObjectType_OBJECT_TABLE)
	if failure != nil && node.GetDropStmt() == nil {
		target.Unfollowed = []uint32{live}
	}
	return nil
}

func (r *Rehearsal) runOnPart(ctx context.Context, node *pg.Node, p *part) (err error) {
	if err := r.Clones.standIn(ctx, p.name); err != nil {
		return err
	}
	for _, other := range syntax.Find[*pg.RangeVar](node) {
		if other == p.name {
			continue
		}
		if err := r.Clones.standIn(ctx, other); err != nil {
			return err
		}
	}
	if p.words != nil {
		rest := p.words.Items[len(p.words.Items)-p.after:]
		p.words.Items = slices.Concat([]*pg.Node{pg.MakeStrNode(p.name.Schemaname), pg.MakeStrNode(p.name.Relname)}, rest)
	}
	if move := node.GetAlterObjectSchemaStmt(); move != nil {
		move.Newschema, err = r.Clones.workSchema(ctx, move.Newschema)
		if err != nil {
			return err
		}
	}
	sql, err := syntax.Deparse(node)
	if err != nil {
		return err
	}
	return postgres.ExecAll(ctx, r.Conn, sql)
}
