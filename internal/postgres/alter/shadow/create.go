package shadow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/session"
)

// Create makes the empty shadows, and gives the State their recipes. It commits them together with the journal.
// The settings are the script's before the transaction.
func Create(ctx context.Context, c *Config, shadows *plan.Shadows, settings []string) error {
	s := c.State
	s.Hidden = shadows.HiddenSchema
	s.Rebuild = shadows.Tables[0]
	for _, recipe := range shadows.Tables[1:] {
		s.Others = append(s.Others, &Table{Rebuild: recipe})
	}
	conn, err := c.Session.Server.Connect(ctx, settings)
	if err != nil {
		return err
	}
	defer session.Close(conn)
	if err := postgres.ExecAll(ctx, conn, "BEGIN; SET LOCAL default_tablespace = ''"); err != nil {
		return err
	}
	for _, t := range s.tables() {
		if err := takeFingerprint(ctx, c.Session.Conn, conn, t); err != nil {
			return err
		}
	}
	if err := runSetup(ctx, conn, shadows, c.Instead); err != nil {
		return err
	}
	if schemas := cloneSchemas(s.materializedViews()); schemas != nil {
		c.Instead[shadows.End] = append(c.Instead[shadows.End], "DROP SCHEMA "+strings.Join(schemas, ", "))
	}
	for i, t := range s.tables() {
		if err := completeTable(ctx, c, conn, t, shadows.Views[i]); err != nil {
			return err
		}
	}
	if err := postgres.ExecAll(ctx, conn, "DROP SCHEMA "+shadows.ViewSchema+" CASCADE", session.ResetRoleSQL); err != nil {
		return err
	}
	if err := c.Save(ctx, conn); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, conn, "COMMIT")
}

// takeFingerprint gives a table the fingerprint that the swap's own session reads, since the settings
// bear on that. It first makes sure that the table is still what was planned.
func takeFingerprint(ctx context.Context, own *pgx.Conn, asPlanned postgres.Querier, t *Table) error {
	planned := t.Fingerprint
	err := pgx.BeginFunc(ctx, own, func(tx pgx.Tx) (err error) {
		t.Fingerprint, err = catalog.Fingerprint(ctx, tx, t.Tree.Root().OID)
		return err
	})
	if err != nil {
		return err
	}
	now, err := catalog.Fingerprint(ctx, asPlanned, t.Tree.Root().OID)
	if err == nil && now != planned {
		return fmt.Errorf("%s was altered, truncated or rewritten while its rebuild was being planned\n  run the same command again", t.Tree.Root())
	}
	return err
}

// completeTable reads back what the set-up has made for a table, and leaves its shadow only what rows
// can be copied into quickly and without effects: its columns and its valid checks.
func completeTable(ctx context.Context, c *Config, tx postgres.Querier, t *Table, views plan.Views) (err error) {
	t.Filled, err = readQuery(ctx, tx, views.Filled)
	if err != nil {
		return err
	}
	t.Compared, err = readQuery(ctx, tx, views.Compared)
	if err != nil {
		return err
	}
	oid, err := catalog.OID(ctx, tx, t.shadow())
	if err != nil {
		return err
	}
	shadow, err := catalog.ReadDefinition(ctx, tx, oid)
	if err != nil {
		return err
	}
	readTypes(t, shadow)
	if err := deferIndexes(ctx, tx, t, shadow.Items); err != nil {
		return err
	}
	t.Slots, err = c.Node.SlotsReading(ctx, t.Tree.OIDs())
	if err != nil {
		return err
	}
	if err := setReplicaIdentity(ctx, tx, t, c.Session.Server.Version); err != nil {
		return err
	}
	if err := createLog(ctx, tx, t); err != nil {
		return err
	}
	return giveToOwner(ctx, tx, t, c.State.Hidden)
}

// readQuery makes one query of a chain of views. It leaves a gap for the first, which stands for the table.
func readQuery(ctx context.Context, tx postgres.Querier, chain []string) (q plan.Query, err error) {
	const sql = "SELECT pg_get_viewdef(name::regclass) FROM unnest($1::text[]) WITH ORDINALITY chain (name, n) ORDER BY n"
	definitions, err := catalog.QualifiedTexts(ctx, tx, sql, chain[1:])
	for i, definition := range definitions {
		before, after, _ := strings.Cut(strings.TrimSuffix(definition, ";"), chain[i])
		q = plan.Query{Before: "(" + before + q.Before, After: q.After + after + ")"}
	}
	return q, err
}

// readTypes takes the names that the columns' types have until the commit, since the script may make or rename them.
func readTypes(t *Table, shadow catalog.Definition) {
	types := map[string]string{}
	for _, c := range shadow.Columns {
		types[postgres.Ident(c.Name)] = c.Type
	}
	for i, c := range t.Columns {
		if c.Compare != "" {
			t.Columns[i].Compare += "::" + types[c.Name]
		}
	}
	for i, k := range t.Key {
		t.Key[i].NewType = types[k.NewName]
	}
}

func deferIndexes(ctx context.Context, tx postgres.Querier, t *Table, items []catalog.Item) error {
	var drops []string
	for _, it := range items {
		if it.Kind != catalog.Index {
			continue
		}
		drops = append(drops, it.Unmake)
		if t.Clusters && it.IsClustered() { // before the others, which would be built twice
			t.Indexes = slices.Insert(t.Indexes, 0, it.Make, "CLUSTER "+t.shadow())
		} else {
			t.Indexes = append(t.Indexes, it.Make)
		}
	}
	return postgres.ExecAll(ctx, tx, strings.Join(drops, "; "))
}

// setReplicaIdentity keeps a publication FOR ALL TABLES from refusing the shadow's deletes. Since Postgres
// 18 a whole row is no identity if it has a generated column, and the copy must then bear an index.
func setReplicaIdentity(ctx context.Context, q postgres.Querier, s *Table, serverVersion int) error {
	needsIndex, err := postgres.Holds(ctx, q, `EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables)
		AND EXISTS (SELECT FROM pg_catalog.pg_attribute
		  WHERE attrelid = $1::text::regclass AND attgenerated <> '' AND NOT attisdropped)`, s.shadow())
	if err != nil {
		return err
	}
	for _, r := range s.Tree {
		sql := "ALTER TABLE " + r.Clone() + " REPLICA IDENTITY FULL"
		if needsIndex && serverVersion >= 180000 && r.Kind == "r" {
			sql = fmt.Sprintf("CREATE UNIQUE INDEX %[1]s ON %[2]s (%[3]s); ALTER TABLE %[2]s REPLICA IDENTITY USING INDEX %[1]s",
				identityIndex(r), r.Clone(), s.shadowKey(""))
		}
		if err := postgres.ExecAll(ctx, q, sql); err != nil {
			return err
		}
	}
	return nil
}

// createLog makes the log of changed keys, and the function that writes it.
func createLog(ctx context.Context, q postgres.Querier, s *Table) error {
	return postgres.ExecAll(ctx, q,
		fmt.Sprintf("CREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA", s.log(), s.key(""), s.table()),
		"ALTER TABLE "+s.log()+" REPLICA IDENTITY FULL",
		loggingFunctionSQL(s),
		"REVOKE ALL ON FUNCTION "+s.function()+" FROM PUBLIC")
}

// giveToOwner hands what a superuser has made to the table's owner. The trigger runs the table's
// checks and index expressions, which must not get a superuser's rights.
func giveToOwner(ctx context.Context, q postgres.Querier, s *Table, hidden string) error {
	const sql = "SELECT relowner::regrole::text FROM pg_catalog.pg_class WHERE oid = $1 AND current_setting('is_superuser')::bool"
	owner, err := postgres.Texts(ctx, q, sql, s.Tree.Root().OID)
	if err != nil || len(owner) == 0 {
		return err
	}
	objects := []string{"FUNCTION " + s.function(), "TABLE " + s.log()}
	for _, r := range s.Tree {
		objects = append(objects, "SCHEMA "+r.CloneSchema, "TABLE "+r.Clone())
	}
	for _, object := range objects {
		if err := postgres.ExecAll(ctx, q, "ALTER "+object+" OWNER TO "+owner[0]); err != nil {
			return err
		}
	}
	return postgres.ExecAll(ctx, q, "GRANT USAGE ON SCHEMA "+hidden+" TO "+owner[0])
}
