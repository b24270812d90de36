package plan

import (
	"context"
	"errors"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// repack takes a VACUUM FULL or a CLUSTER. Each of its tables gets a shadow, unless all are small.
func (s *surveyor) repack(ctx context.Context, f *finding) error {
	st := f.statement
	names := st.Repacked()
	if len(names) == 0 {
		f.slow = true
		f.refusal = NotOnline{Statement: st, Why: "it rewrites every table, the server's own too", WayOut: "name the tables"}
		return nil
	}
	var tables []uint32
	for _, name := range names {
		relation, err := s.rehearsal.Clones.Resolve(ctx, name)
		if err != nil {
			return err
		}
		live := s.rehearsal.Clones.Live(relation)
		if live == 0 {
			continue
		}
		large, err := s.tables.isLarge(ctx, live)
		if err != nil {
			return err
		}
		tables = append(tables, live)
		f.large = f.large || large
	}
	f.locks = true
	if len(tables) == 0 {
		return nil
	}
	f.table = tables[0]
	f.role = defines
	f.works = true
	if err := s.markClustered(ctx, f); err != nil {
		return err
	}
	if !f.large && !s.opts.Rebuild {
		f.step.Why = "the table is small"
		return nil
	}
	f.slow = true
	f.needs = tables
	f.repacks = tables
	f.step.Why = "the server would block reads and writes while it rewrote the table"
	return nil
}

// markClustered gives a clone the mark that CLUSTER leaves on its index.
func (s *surveyor) markClustered(ctx context.Context, f *finding) error {
	cluster := f.statement.Node.GetClusterStmt()
	if cluster.GetIndexname() == "" {
		return nil
	}
	mark, err := syntax.Parse("ALTER TABLE " + syntax.Written(cluster.Relation) + " CLUSTER ON " + postgres.Ident(cluster.Indexname))
	if err != nil {
		return err
	}
	_, err = s.rehearsal.Run(ctx, mark[0], rehearsal.Target{OID: f.table})
	if _, refused := errors.AsType[rehearsal.Refusal](err); refused {
		f.refusal = notOnline(f.statement, "%v", err)
		return nil
	}
	return err
}

// reindex takes a REINDEX that is not concurrent. It changes no definition, so its concurrent form can come before the commit.
func (s *surveyor) reindex(ctx context.Context, f *finding) error {
	st := f.statement.Clone()
	reindex := st.Node.GetReindexStmt()
	f.locks = true
	if reindex.Relation != nil {
		wanted, err := s.aimReindex(ctx, f, reindex)
		if err != nil || !wanted {
			return err
		}
	}
	f.slow = true
	f.step.Why = "the server would block the table while it built the indexes"
	const excludesSQL = `EXISTS (SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_class x ON x.oid = indexrelid
		WHERE indisexclusion AND $1::oid IN (0, indrelid) AND $2::name IN ('', relname) AND $3::name IN ('', (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = relnamespace)))`
	var index, schema string
	switch reindex.Kind {
	case pg.ReindexObjectType_REINDEX_OBJECT_INDEX:
		index = reindex.Relation.Relname
	case pg.ReindexObjectType_REINDEX_OBJECT_SCHEMA:
		schema = reindex.Name
	}
	excludes, err := postgres.Holds(ctx, s.rehearsal.Conn, excludesSQL, f.table, index, schema)
	if err != nil {
		return err
	}
	switch {
	case reindex.Kind == pg.ReindexObjectType_REINDEX_OBJECT_SYSTEM:
		f.refusal = notOnline(f.statement, "the server cannot build its own catalog's indexes beside the writers")
	case excludes:
		f.refusal = NotOnline{
			Statement: f.statement,
			Why:       "the server cannot build an exclusion constraint's index beside the writers",
			WayOut:    "VACUUM FULL of its table builds it online",
		}
	}
	reindex.Params = append(reindex.Params, pg.MakeSimpleDefElemNode("concurrently", nil, 0))
	sql, err := syntax.Deparse(st.Node)
	f.recipe = &statementRecipe{ahead: &Concurrent{}, reindex: sql}
	return err
}

// aimReindex points a REINDEX at the name that its table or index has before the commit. It reports whether that is large.
func (s *surveyor) aimReindex(ctx context.Context, f *finding, reindex *pg.ReindexStmt) (wanted bool, err error) {
	clones := s.rehearsal.Clones
	relation, err := clones.Resolve(ctx, reindex.Relation)
	if err != nil || clones.Live(relation) == 0 {
		return false, err
	}
	f.table = clones.Live(relation)
	f.role = defines
	f.large, err = s.tables.isLarge(ctx, f.table)
	if err != nil || !f.large && relation.Kind != "p" && relation.Kind != "I" { // no transaction can hold those of partitions
		f.step.Why = "the table is small"
		return false, err
	}
	if live, isClone := clones.Origin(relation.Table); isClone {
		reindex.Relation.Schemaname = live.Schema
		if relation.HasRows() {
			reindex.Relation.Relname = live.Name
		}
		isThere, err := postgres.Holds(ctx, s.rehearsal.Conn, "to_regclass($1) IS NOT NULL", syntax.Written(reindex.Relation))
		if err != nil {
			return false, err
		}
		if !isThere {
			f.refusal = movable(f.statement, "this transaction makes or renames its index")
		}
	}
	f.step.Table = fmt.Sprint(clones.LiveSchema(relation.Schema), ".", f.statement.Node.GetReindexStmt().Relation.Relname)
	return true, nil
}
