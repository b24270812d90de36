package shadow

import (
	"context"
	"fmt"
	"time"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
)

// Create makes the empty shadow, and gives the State its recipe. It rehearses the statement once more, and this
// time commits the clone, together with the journal. The idle limit is as in rehearsal.Config.
func Create(ctx context.Context, c *Config, idleLimit time.Duration) error {
	written := c.Transaction.Written
	conn := c.Session.Conn
	version := c.Session.Server.Version
	r, err := rehearsal.Open(ctx, conn, rehearsal.Config{ID: written.Digest, ServerVersion: version, IdleLimit: idleLimit})
	if err != nil {
		return err
	}
	for _, st := range written.Statements[:c.Place] {
		if err := r.Repeat(ctx, st); err != nil {
			return err
		}
	}
	result, err := r.RunForShadow(ctx, written.Statements[c.Place])
	if err != nil {
		return err
	}
	recipe, err := plan.DesignRebuild(ctx, r, result, c.Node)
	if err != nil {
		return err
	}
	s := c.State
	s.Rebuild = *recipe
	s.Schemas = withFirst(s.Tree.Root().CloneSchema, r.Clones.Schemas())
	s.Slots, err = c.Node.SlotsReading(ctx, s.Tree.OIDs())
	if err != nil {
		return err
	}
	if err := r.Clones.KeepOnly(ctx, s.Tree); err != nil {
		return err
	}
	if err := setReplicaIdentity(ctx, conn, s, version); err != nil {
		return err
	}
	if err := createLog(ctx, conn, s); err != nil {
		return err
	}
	if err := giveToOwner(ctx, conn, s); err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, conn, session.ResetRoleSQL); err != nil {
		return err
	}
	if err := c.Save(ctx, conn); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, conn, "COMMIT")
}

// withFirst returns the names with one of them moved to the front.
func withFirst(first string, names []string) []string {
	ordered := []string{first}
	for _, name := range names {
		if name != first {
			ordered = append(ordered, name)
		}
	}
	return ordered
}

// setReplicaIdentity keeps a publication FOR ALL TABLES from refusing the shadow's deletes. Since Postgres
// 18 a whole row is no identity if it has a generated column, and the copy must then bear an index.
func setReplicaIdentity(ctx context.Context, q postgres.Querier, s *State, serverVersion int) error {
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
				identityIndex(r), r.Clone(), s.key(""))
		}
		if err := postgres.ExecAll(ctx, q, sql); err != nil {
			return err
		}
	}
	return nil
}

// createLog makes the log of changed keys, and the function that writes it.
func createLog(ctx context.Context, q postgres.Querier, s *State) error {
	return postgres.ExecAll(ctx, q,
		fmt.Sprintf("CREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA", s.log(), s.key(""), s.table()),
		"ALTER TABLE "+s.log()+" REPLICA IDENTITY FULL",
		loggingFunctionSQL(s),
		"REVOKE ALL ON FUNCTION "+s.function()+" FROM PUBLIC")
}

// giveToOwner hands what a superuser has made to the table's owner. The trigger runs the table's
// checks and index expressions, which must not get a superuser's rights.
func giveToOwner(ctx context.Context, q postgres.Querier, s *State) error {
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
	return nil
}
