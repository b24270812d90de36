package alter

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
	"instep/internal/wait"
)

// rebuild takes a transaction whose slow statement needs a shadow from wherever it is to its end.
func (sc *script) rebuild(ctx context.Context, conn *pgx.Conn, job *migrate.Job, t transaction, s *state, settings []string) error {
	if s.Rebuild == nil {
		if err := sc.erect(ctx, conn, job, t, s); err != nil {
			return err
		}
	}
	h := &shadow{blueprint: s.Rebuild, script: sc, conn: conn, job: job, transaction: t, state: s, settings: append(settings, "SET row_security = off")}
	h.dual = newDualPhase(sc.Server, s.Rebuild)
	var err error
	switch {
	case h.Swapped:
	case sc.stream.passed():
		h.Swapped = true
		err = s.save(ctx, sc.asHolder(), job)
	case sc.stream != nil && h.Dual: // its trigger has kept it current
		err = job.Retry(ctx, func() error { return h.Swap(ctx) }, wait.Sleep)
	default:
		err = h.fillAndSwap(ctx)
	}
	if err != nil {
		return err
	}
	return sc.tidy(ctx, conn, job, s, false)
}

func (h *shadow) fillAndSwap(ctx context.Context) error {
	defer h.dual.end()
	if err := h.script.node.Shield(ctx, h.Schemas); err != nil {
		return err
	}
	if err := h.secure(ctx); err != nil {
		return err
	}
	if err := h.capture(ctx); err != nil {
		return err
	}
	if err := h.resumeLogging(ctx); err != nil {
		return err
	}
	if err := h.trim(ctx); err != nil {
		return err
	}
	return rebuild.Run(ctx, h.job, h, h.Checkpoint)
}

// erect makes the shadow: a clone that has had the statement, without what would hinder the copy.
// It commits together with its entry in the journal.
func (sc *script) erect(ctx context.Context, conn *pgx.Conn, job *migrate.Job, t transaction, s *state) error {
	st, err := openStage(ctx, conn, s.Digest, sc.stageSilence(job.Options))
	if err != nil {
		return err
	}
	p := sc.plannerOn(st, job.Options)
	for _, part := range t.parts[:s.Slow] {
		if err := p.follow(ctx, part); err != nil {
			return err
		}
	}
	part := t.parts[s.Slow]
	oid, err := oidOf(ctx, st, syntax.Written(part.Altered()))
	if err != nil {
		return err
	}
	tree, err := st.cloneOf(ctx, oid)
	if err != nil {
		return err
	}
	if err := st.link(ctx, tree); err != nil {
		return err
	}
	before, err := st.contents(ctx, tree)
	if err != nil {
		return err
	}
	if _, err := st.rehearse(ctx, part); err != nil {
		return err
	}
	b, err := p.blueprint(ctx, tree, part, before)
	if err != nil {
		return err
	}
	b.Readers, err = sc.node.Readers(ctx, oidsOf(tree))
	if err != nil {
		return err
	}
	b.Rows = s.Steps[s.Slow].Rows
	b.Schemas = append([]string{tree[0].CloneSchema}, slices.DeleteFunc(slices.Sorted(maps.Keys(st.schemas)), func(name string) bool { return name == tree[0].CloneSchema })...)
	if err := st.strip(ctx, tree); err != nil {
		return err
	}
	if err := sc.identifyShadow(ctx, st, b); err != nil {
		return err
	}
	s.Rebuild = b
	if err := postgres.ExecAll(ctx, st, fmt.Sprintf("CREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA", b.log(), b.key("%[1]s"), b.table()),
		"ALTER TABLE "+b.log()+" REPLICA IDENTITY FULL", b.loggingFunction(), "REVOKE ALL ON FUNCTION "+b.function()+" FROM PUBLIC"); err != nil {
		return err
	}
	// The trigger runs the table's checks and index expressions, which must not get a superuser's rights.
	owners, err := postgres.Texts(ctx, st, "SELECT relowner::regrole::text FROM pg_catalog.pg_class WHERE oid = $1 AND current_setting('is_superuser')::bool", oid)
	for _, owner := range owners {
		objects := []string{"FUNCTION " + b.function(), "TABLE " + b.log()}
		for _, r := range tree {
			objects = append(objects, "SCHEMA "+r.CloneSchema, "TABLE "+r.clone())
		}
		for _, object := range objects {
			err = cmp.Or(err, postgres.ExecAll(ctx, st, "ALTER "+object+" OWNER TO "+owner))
		}
	}
	if err := cmp.Or(err, postgres.ExecAll(ctx, st, asConnected)); err != nil {
		return err
	}
	if err := s.save(ctx, st, job); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, st, "COMMIT")
}

// strip leaves on the stage only the tree's clone, with its columns and its valid checks.
func (st *stage) strip(ctx context.Context, tree []relation) error {
	c, err := st.contents(ctx, tree)
	if err != nil {
		return err
	}
	var statements []string
	for _, indexes := range []bool{false, true} {
		for _, it := range c.items {
			if it.Unmake != "" && (indexes && it.Kind == indexItem || !indexes && isLate(it)) {
				statements = append(statements, it.Unmake)
			}
		}
	}
	for oid, other := range st.trees {
		if oid != tree[0].OID {
			statements = append(statements, "DROP TABLE "+other[0].clone())
		}
	}
	return postgres.ExecAll(ctx, st, statements...)
}

// identifyShadow keeps a publication FOR ALL TABLES from refusing the shadow's deletes. Since Postgres
// 18 a whole row is no identity if it has a generated column, and the copy must then bear an index.
func (s *Server) identifyShadow(ctx context.Context, st *stage, b *blueprint) error {
	indexed, err := postgres.Holds(ctx, st, `EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables)
		AND EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = $1::text::regclass AND attgenerated <> '' AND NOT attisdropped)`, b.shadow())
	for _, r := range b.Tree {
		sql := "ALTER TABLE " + r.clone() + " REPLICA IDENTITY FULL"
		if indexed && s.version >= 180000 && r.Kind == "r" {
			sql = fmt.Sprintf("CREATE UNIQUE INDEX %[1]s ON %[2]s (%[3]s); ALTER TABLE %[2]s REPLICA IDENTITY USING INDEX %[1]s", r.identityIndex(), r.clone(), b.key("%[1]s"))
		}
		err = cmp.Or(err, postgres.ExecAll(ctx, st, sql))
	}
	return err
}

func (r relation) identityIndex() string { return fmt.Sprint("instep_identity_", r.OID) }

func (b *blueprint) table() string    { return b.Tree[0].live() }
func (b *blueprint) shadow() string   { return b.Tree[0].clone() }
func (b *blueprint) log() string      { return b.Schemas[0] + ".instep_changed_keys" }
func (b *blueprint) function() string { return b.Schemas[0] + "." + captureTrigger + "()" }

// key lists the key's columns. The format is given a column's name, its type and its new type.
func (b *blueprint) key(format string) string {
	parts := make([]string, len(b.Key))
	for i, k := range b.Key {
		parts[i] = fmt.Sprintf(format, k.Name, k.Type, k.NewType)
	}
	return strings.Join(parts, ", ")
}

// insert copies the table's rows that meet a condition. Assignment casts them, as ALTER does.
func (b *blueprint) insert(condition string) string {
	var names, values []string
	for _, c := range b.Columns {
		names, values = append(names, c.Name), append(values, c.Value)
	}
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s WHERE %s", b.shadow(), strings.Join(names, ", "), strings.Join(values, ", "), b.table(), condition)
}

// tidy follows the swap. The foreign keys have been enforced throughout, so they only fail to
// validate if the statement added one, and a row that it refuses came just before the swap. The
// statement then stays unfinished, unless the run is being given up.
func (s *Server) tidy(ctx context.Context, conn *pgx.Conn, job *migrate.Job, state *state, givingUp bool) error {
	if err := job.Enter(ctx, migrate.Tidying, 0, 0); err != nil {
		return err
	}
	if err := s.node.Unshield(ctx, state.Rebuild.Schemas, patience(job)); err != nil {
		return err
	}
	if err := s.node.Restart(ctx, state.Rebuild.Readers, patience(job), job.Flaw); err != nil {
		return err
	}
	for _, sql := range state.Rebuild.Validate {
		err := s.patiently(ctx, conn, job, sql)
		if err == nil {
			continue
		}
		if postgres.Passing(err) {
			return err
		}
		err = fmt.Errorf("%s has its new definition, but a foreign key of it is NOT VALID: %w", state.Rebuild.Tree[0], err)
		if !givingUp {
			return migrate.Unfinished(fmt.Errorf("%w\n  mend the rows", err))
		}
		job.Flaw(fmt.Errorf("%w\n  mend the rows, then run: %s", err, sql))
	}
	return state.advance(ctx, s.asHolder(), job, true)
}

// demolish removes a shadow that has not been swapped in.
func (s *Server) demolish(ctx context.Context, conn *pgx.Conn, job *migrate.Job, b *blueprint) error {
	err := s.briefly(ctx, conn, job, func(a *attempt) error {
		tables, err := postgres.Texts(ctx, a, "SELECT tgrelid::regclass::text FROM pg_catalog.pg_trigger WHERE tgfoid = to_regprocedure($1) AND tgparentid = 0", b.function())
		if err != nil {
			return err
		}
		ours, err := postgres.Texts(ctx, a, "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NOT NULL", []string{b.shadow(), b.log()})
		if err == nil {
			err = a.reserve(ctx, append(ours, tables...)...)
		}
		for _, table := range tables {
			if err == nil {
				err = a.run(ctx, "DROP TRIGGER "+captureTrigger+" ON "+table)
			}
		}
		if err != nil {
			return err
		}
		return a.run(ctx, "DROP SCHEMA IF EXISTS "+strings.Join(b.Schemas, ", ")+" CASCADE")
	})
	if err != nil {
		return err
	}
	return cmp.Or(s.node.Delist(ctx, b.twins()), s.node.Unshield(ctx, b.Schemas, patience(job)))
}

func (b *blueprint) twins() []subscribers.Twin {
	twins := make([]subscribers.Twin, len(b.Tree))
	for i, r := range b.Tree {
		twins[i] = subscribers.Twin{Table: schema.Name{Schema: r.Schema, Table: r.Name}, Shadow: schema.Name{Schema: r.CloneSchema, Table: r.Name}}
	}
	return twins
}
