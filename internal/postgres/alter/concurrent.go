package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// preparation is a statement's indexes and constraints, made beside the writers under names of ours,
// and the brief statements that then give the plain statement's result.
type preparation struct {
	Table       string               `json:"table"`
	Indexes     []preparedIndex      `json:"indexes,omitempty"`
	Constraints []preparedConstraint `json:"constraints,omitempty"`
	Finish      []string             `json:"finish"`
}

type preparedIndex struct {
	Name  string `json:"name"` // in full
	Final string `json:"final"`
	Make  string `json:"make"`
}

type preparedConstraint struct {
	Name       string `json:"name"`
	Final      string `json:"final"`
	Definition string `json:"definition"`
	Validate   bool   `json:"validate"`
}

// preparable are the clauses that may stand beside those that are prepared.
var preparable = []pg.AlterTableType{
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_DropNotNull,
}

// prepare works out a statement's preparation from what it made on the stage, or returns nil if it has none.
func (p *planner) prepare(ctx context.Context, live []relation, part part, before contents) (*preparation, error) {
	isIndex, partitioned := part.Node.GetIndexStmt() != nil, live[0].Kind == "p"
	if !isIndex && (!part.Only(preparable...) || !part.Altered().Inh || slices.ContainsFunc(part.Constraints(), func(c *pg.Constraint) bool {
		indexed := c.Contype == pg.ConstrType_CONSTR_PRIMARY || c.Contype == pg.ConstrType_CONSTR_UNIQUE
		return c.Contype == pg.ConstrType_CONSTR_EXCLUSION || indexed && (partitioned || c.Deferrable) || c.Pktable != nil && partitioned && p.script.version < 180000
	})) {
		return nil, nil
	}
	after, err := p.contents(ctx, live)
	if err != nil {
		return nil, err
	}
	prep := &preparation{Table: live[0].live()}
	name := func() string {
		return fmt.Sprintf("instep_%s_%d", p.script.statements[len(p.script.units)-1].Digest[:12], len(prep.Indexes)+len(prep.Constraints)+1)
	}
	if !isIndex {
		prep.Finish, err = remainder(part)
		if err != nil {
			return nil, err
		}
	}
	var helpers []string
	for _, now := range after.columns {
		if was, _ := before.column(now.Number); now.NotNull && !was.NotNull {
			helpers = append(helpers, "ALTER TABLE "+prep.Table+" DROP CONSTRAINT "+name())
			prep.Constraints = append(prep.Constraints, preparedConstraint{name(), "NOT NULL of " + now.Name, "CHECK (" + postgres.Ident(now.Name) + " IS DISTINCT FROM NULL)", true})
		}
	}
	for _, it := range slices.Concat(after.added(before, checkItem), after.added(before, foreignKeyItem)) {
		var definition string
		err := qualified(ctx, p, func() error {
			return p.QueryRow(ctx, "SELECT pg_get_constraintdef($1::int8::oid)", it.OID).Scan(&definition)
		})
		if err != nil {
			return nil, err
		}
		prep.Finish = append(prep.Finish, "ALTER TABLE "+prep.Table+" RENAME CONSTRAINT "+name()+" TO "+postgres.Ident(it.Name))
		prep.Constraints = append(prep.Constraints, preparedConstraint{name(), it.Name, strings.TrimSuffix(p.unclone(definition), " NOT VALID"), it.Valid})
		if it.Kind == foreignKeyItem && partitioned {
			return nil, nil // its partitions' constraints would keep our name
		}
	}
	for _, it := range after.added(before, indexItem) {
		if err := p.prepareIndex(ctx, prep, part, it, name()); err != nil {
			return nil, err
		}
	}
	prep.Finish = append(prep.Finish, helpers...)
	if isIndex && partitioned {
		prep.Finish = append(prep.Finish, part.SQL) // it takes over the partitions' indexes
	}
	return prep, nil
}

// remainder is an ALTER TABLE without the constraints that are prepared, if anything is left of it.
func remainder(p part) ([]string, error) {
	rest := p.Clone()
	alter := rest.Node.GetAlterTableStmt()
	alter.Cmds = slices.DeleteFunc(alter.Cmds, func(n *pg.Node) bool {
		c := n.GetAlterTableCmd()
		return c.Subtype == pg.AlterTableType_AT_AddConstraint && c.Def.GetConstraint().Indexname == ""
	})
	if len(alter.Cmds) == 0 {
		return nil, nil
	}
	sql, err := syntax.Deparse(rest.Node)
	return []string{sql}, err
}

func (p *planner) prepareIndex(ctx context.Context, prep *preparation, part part, it item, name string) error {
	var definition, schema, tablespace, constraint string
	var partitioned bool
	err := qualified(ctx, p, func() error {
		return p.QueryRow(ctx, `SELECT pg_get_indexdef(x.oid), x.relnamespace::regnamespace::text, coalesce((SELECT spcname FROM pg_tablespace WHERE oid = x.reltablespace), ''), x.relkind = 'I',
			  coalesce((SELECT CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END FROM pg_constraint WHERE conindid = x.oid AND contype IN ('p', 'u')), '')
			FROM pg_class x WHERE oid = $1::int8::oid`, it.OID).Scan(&definition, &schema, &tablespace, &partitioned, &constraint)
	})
	if err != nil || partitioned {
		return err
	}
	schema = p.schemas[schema]
	parsed, err := syntax.Parse(p.unclone(definition))
	if err != nil {
		return fmt.Errorf("cannot read the server's definition of index %s: line %w", it.Name, err)
	}
	index := parsed[0].Node.GetIndexStmt()
	index.Idxname = name
	index.Concurrent = true
	index.TableSpace = tablespace
	create, err := syntax.Deparse(parsed[0].Node)
	if err != nil {
		return err
	}
	final, err := p.freeName(ctx, schema, index.Relation.Relname, it.Name, part)
	if err != nil {
		return err
	}
	finish := "ALTER INDEX " + postgres.Ident(schema, name) + " RENAME TO " + postgres.Ident(final)
	if constraint != "" {
		finish = "ALTER TABLE " + prep.Table + " ADD CONSTRAINT " + postgres.Ident(final) + " " + constraint + " USING INDEX " + name
	}
	prep.Indexes, prep.Finish = append(prep.Indexes, preparedIndex{postgres.Ident(schema, name), final, create}), append(prep.Finish, finish)
	return nil
}

// freeName returns the name that an index gets among all the relations of its schema. The stage
// has only those of its table.
func (p *planner) freeName(ctx context.Context, schema, table, name string, part part) (string, error) {
	given := part.Node.GetIndexStmt().GetIdxname() == name || slices.ContainsFunc(part.Constraints(), func(c *pg.Constraint) bool { return c.Conname == name })
	for n, free := 1, name; ; n, free = n+1, fmt.Sprint(name, n) {
		var taken bool
		err := p.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL AND NOT EXISTS (SELECT FROM pg_catalog.pg_index WHERE indexrelid = to_regclass($1) AND indrelid = to_regclass($2) AND indisvalid)`,
			postgres.Ident(schema, free), postgres.Ident(schema, table)).Scan(&taken)
		if err != nil || !taken {
			return free, err
		}
		if given {
			return "", refusal{fmt.Errorf("the server refuses this: relation %s already exists; if it is an invalid index, drop it", postgres.Ident(schema, name))}
		}
	}
}

// build makes what is still missing of a preparation.
func (s *Server) build(ctx context.Context, conn *pgx.Conn, job *migrate.Job, prep *preparation) error {
	for _, index := range prep.Indexes {
		if err := job.Enter(ctx, migrate.Indexing, 0, 0); err != nil {
			return err
		}
		valid, err := postgres.Texts(ctx, conn, "SELECT indisvalid::text FROM pg_catalog.pg_index WHERE indexrelid = to_regclass($1)", index.Name)
		if err == nil && !slices.Contains(valid, "true") {
			err = s.patiently(ctx, conn, job, "DROP INDEX CONCURRENTLY IF EXISTS "+index.Name, index.Make)
		}
		if err != nil {
			return fmt.Errorf("cannot build index %s: %w", index.Final, err)
		}
	}
	for _, c := range prep.Constraints {
		if err := job.Enter(ctx, migrate.Verifying, 0, 0); err != nil {
			return err
		}
		made, err := postgres.Texts(ctx, conn, "SELECT conname::text FROM pg_catalog.pg_constraint WHERE conrelid = to_regclass($1) AND conname = $2", prep.Table, c.Name)
		if err == nil && len(made) == 0 {
			err = s.alterBriefly(ctx, conn, job, prep.Table, "ADD CONSTRAINT "+c.Name+" "+c.Definition+" NOT VALID")
		}
		if err == nil && c.Validate {
			err = s.patiently(ctx, conn, job, "ALTER TABLE "+prep.Table+" VALIDATE CONSTRAINT "+c.Name)
		}
		if err != nil {
			return fmt.Errorf("cannot add constraint %s: %w", c.Final, err)
		}
	}
	return nil
}

func (s *Server) alterBriefly(ctx context.Context, conn *pgx.Conn, job *migrate.Job, table, clause string) error {
	return s.briefly(ctx, conn, job, func(a *attempt) error {
		if err := a.reserve(ctx, table); err != nil {
			return err
		}
		return a.run(ctx, "ALTER TABLE "+table+" "+clause)
	})
}

// patiently runs statements whose waits hold up no reader or writer, and says who they wait for.
func (s *Server) patiently(ctx context.Context, conn *pgx.Conn, job *migrate.Job, statements ...string) error {
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer job.Throttle("")
	defer stop()
	pid := conn.PgConn().PID()
	watcher.Go(func() {
		for wait.Sleep(watching, time.Second) == nil {
			if blockers, err := postgres.Texts(ctx, s.pool, "SELECT 'the transaction of pid ' || unnest(pg_blocking_pids($1))", pid); err == nil && watching.Err() == nil {
				job.Throttle(strings.Join(blockers, ", "))
			}
		}
	})
	return postgres.ExecAll(ctx, conn, statements...)
}

func (s *Server) dismantle(ctx context.Context, conn *pgx.Conn, job *migrate.Job, prep *preparation) error {
	if oid, err := oidOf(ctx, conn, prep.Table); err != nil || oid == 0 {
		return err
	}
	for _, c := range prep.Constraints {
		if err := s.alterBriefly(ctx, conn, job, prep.Table, "DROP CONSTRAINT IF EXISTS "+c.Name); err != nil {
			return err
		}
	}
	for _, index := range prep.Indexes {
		if err := s.patiently(ctx, conn, job, "DROP INDEX CONCURRENTLY IF EXISTS "+index.Name); err != nil {
			return err
		}
	}
	return nil
}
