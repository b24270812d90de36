package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// errStartOver means that an interrupted rebuild had made nothing worth keeping, and is undone.
var errStartOver = errors.New("start the rebuild over")

// keyMemory is what one chunk's keys may take when all of them have to be listed.
const keyMemory = 8 << 20

// shadow is one rebuild. It implements rebuild.Shadow.
type shadow struct {
	*Server
	*rebuildState
	*blueprint // nil while only undoing
	job        *migrate.Job
	advance    advance
	admin      *mysql.Conn
	locker     *mysql.Locker

	at       syntax.Name // where the shadow table is now
	resumed  bool
	capture  *capture
	replicas []*replica
}

func (s *Server) shadowFor(job *migrate.Job, state inFlight) *shadow {
	h := &shadow{Server: s, rebuildState: state.Rebuild, job: job, advance: state.Advance, admin: s.claim.admin,
		locker: &mysql.Locker{DB: s.db, Timeout: job.Options.LockTimeout}, at: state.Rebuild.Shadow}
	if h.Private != "" {
		h.at.Schema = h.Private
	}
	return h
}

func (h *shadow) table() syntax.Name { return h.Before.Name }

func (h *shadow) saveState(ctx context.Context) error {
	return h.job.SaveInFlight(ctx, encode(inFlight{Advance: h.advance, Rebuild: h.rebuildState}))
}

// resetAdmin readies the admin connection for DDL on the table's schema.
func (h *shadow) resetAdmin(ctx context.Context) error {
	if err := mysql.Run(ctx, h.admin, "ROLLBACK; UNLOCK TABLES"); err != nil {
		return err
	}
	if err := errors.Join(h.admin.Neutral(ctx), h.admin.Prefer(ctx, lenient...)); err != nil {
		return err
	}
	// Replicas that filter by database go by the default one.
	err := mysql.Run(ctx, h.admin, "SET "+h.locker.ServerTimeout()+"; USE "+syntax.Ident(h.table().Schema))
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	return err
}

// ddl runs one statement of instep's own, giving way to the application as often as it takes.
func (h *shadow) ddl(ctx context.Context, sql string, tables ...syntax.Name) error {
	if sql == "" {
		return nil
	}
	return h.job.Retry(ctx, func() error { return retryable(h.locker.Try(ctx, h.admin, sql, tables)) }, migrate.Sleep)
}

func (e *execution) startRebuild(ctx context.Context, r *rehearsal) error {
	if err := e.job.Enter(ctx, migrate.Preparing, 0, 0); err != nil {
		return err
	}
	h := e.shadowFor(e.job, inFlight{Advance: e.advance, Rebuild: newState(r, e.job.Options.Suffix, e.job.Options.KeepOld)})
	now, err := mysql.QueryRow(ctx, e.conn, "SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000) LIMIT 1")
	if err != nil {
		return err
	}
	h.Started = now.Int(0)
	if err := errors.Join(h.saveState(ctx), h.resetAdmin(ctx)); err != nil {
		return err
	}
	if err := h.create(ctx, e.conn, e.alter); mysql.Is(err, mysql.ErUnsafeDefault) {
		return fmt.Errorf("the server refuses this change to %s: %s\n  add the column without its default, then set the default, then fill the old rows", h.table(), mysql.Message(err))
	} else if err != nil {
		return fmt.Errorf("cannot create the shadow of %s: %w", h.table(), err)
	}
	if err := h.Save(ctx, rebuild.Checkpoint{}); err != nil {
		return err
	}
	h.Built = true
	if err := h.saveState(ctx); err != nil {
		return err
	}
	return h.run(ctx, rebuild.Checkpoint{})
}

// create makes the empty shadow. It has no foreign keys or triggers until the swap.
func (h *shadow) create(ctx context.Context, user *mysql.Conn, a *syntax.Alter) (err error) {
	if h.Private != "" {
		if err := createSchemaLike(ctx, h.db, h.admin, h.Private, h.table().Schema); err != nil {
			return err
		}
	}
	// SHOW CREATE TABLE would lose details that LIKE keeps.
	if err := h.ddl(ctx, "CREATE TABLE "+h.at.SQL()+" LIKE "+h.table().SQL(), h.table()); err != nil {
		return err
	}
	if err := setChecks(ctx, h.db, h.admin, h.at, nil); err != nil {
		return err
	}
	if err := h.alterShadow(ctx, user, a); err != nil {
		return err
	}
	made, err := h.db.Table(ctx, h.at)
	if err != nil || made == nil {
		return errors.Join(err, errors.New("it has vanished"))
	}
	// Only here are the indexes that the server made for foreign keys just as in the table.
	h.After.Indexes, h.After.Definition.Indexes = made.Indexes, made.Definition.Indexes
	h.After.Definition.Columns, h.After.Definition.Options = made.Definition.Columns, made.Definition.Options
	if h.blueprint, err = design(h.rebuildState); err != nil {
		return err
	}
	var clauses []string
	for _, fk := range made.Parents {
		clauses = append(clauses, "DROP FOREIGN KEY "+syntax.Ident(fk.Name))
	}
	var drops []string
	if h.job.Options.DeferIndexes {
		for _, index := range h.deferrable(h.After) {
			drops = append(drops, "DROP INDEX "+syntax.Ident(index.Name))
		}
	}
	if err := runAll(ctx, h.admin, alterSQL(h.at, clauses), alterSQL(h.at, drops)); err != nil {
		return err
	}
	return setChecks(ctx, h.db, h.admin, h.at, h.shadowChecks())
}

// alterShadow runs the user's statement on the shadow, less the constraints that it lacks.
// A new foreign key stays in, pointing nowhere, for the sake of the index that comes with it.
func (h *shadow) alterShadow(ctx context.Context, user *mysql.Conn, a *syntax.Alter) error {
	a = a.WithHints("").Without(func(c syntax.Clause) bool {
		isIndex := slices.ContainsFunc(h.Before.Indexes, func(i mysql.Index) bool { return i.Unique && strings.EqualFold(i.Name, c.Name) })
		return c.Action == syntax.DropForeignKey || c.Action == syntax.ChangeCheck || c.Action == syntax.DropConstraint && !isIndex
	})
	if len(a.Clauses) == 0 {
		return nil
	}
	sql := a.SQL(h.at, func(syntax.Name) syntax.Name { return h.at.Sibling("instep_nowhere_" + h.Token) })
	if !h.Settings.ForeignKeyChecks || len(a.Others()) == 0 {
		return mysql.Run(ctx, user, sql)
	}
	err := mysql.Run(ctx, user, "SET foreign_key_checks = 0; "+sql)
	return errors.Join(err, mysql.Run(ctx, user, "SET foreign_key_checks = 1"))
}

// addressSQL gives the statements that add and drop a table's address columns and index.
func (b *blueprint) addressSQL(c *change, table syntax.Name, indexes []mysql.Index) (add, drop []string) {
	if b.addressIndex != addressName {
		return nil, nil
	}
	var adds, drops, explicit []string
	for _, column := range b.addressColumns(c) {
		adds, drops = append(adds, "ADD COLUMN "+column.SQL), append(drops, "DROP COLUMN "+syntax.Ident(column.Name))
	}
	for _, index := range indexes {
		if index.BTree && !index.Unique {
			explicit = append(explicit, index.Name)
		}
	}
	// One statement for the columns and another for the index, or the server would copy the table.
	return []string{
			alterSQL(table, adds, inPlace),
			alterSQL(table, append(keepIndexes(explicit), "ADD INDEX "+addressName+" ("+syntax.Idents(b.address)+")"), inPlace),
		}, []string{
			alterSQL(table, []string{"DROP INDEX " + addressName}, inPlace),
			alterSQL(table, drops, inPlace),
		}
}

// ensureAddress adds what the shadow lacks of its address, at first and after a failed swap.
func (h *shadow) ensureAddress(ctx context.Context) error {
	if h.addressIndex != addressName {
		return nil
	}
	now, err := h.db.Table(ctx, h.at)
	if err != nil || now == nil {
		return err
	}
	add, _ := h.addressSQL(&h.change, h.at, now.Indexes)
	if slices.ContainsFunc(now.Indexes, func(i mysql.Index) bool { return i.Name == addressName }) {
		return nil
	}
	if len(now.Columns) == len(h.After.Columns) {
		if err := h.ddl(ctx, add[0], h.at); err != nil {
			return err
		}
	}
	return h.ddl(ctx, add[1], h.at)
}

// locate finds the shadow, which a swap attempt may have moved out of its private schema.
func (h *shadow) locate(ctx context.Context) (found bool, err error) {
	if h.Private != "" {
		h.at.Schema = h.Private
		if found, err = h.db.Exists(ctx, h.at); found || err != nil || !h.Armed {
			return found, err
		}
	}
	h.at = h.Shadow
	return h.db.Exists(ctx, h.at)
}

func (h *shadow) resume(ctx context.Context) (err error) {
	h.KeepOld = h.KeepOld || h.job.Options.KeepOld
	completed, found, err := h.recover(ctx)
	if completed || err != nil {
		return err
	}
	if !found || !h.Built {
		if err := h.undo(ctx); err != nil {
			return err
		}
		return errStartOver
	}
	if h.blueprint, err = design(h.rebuildState); err != nil {
		return err
	}
	from, err := h.checkpoint(ctx, h.job.Run.ID)
	if err != nil {
		return err
	}
	h.resumed = from.Copied || from.Through != ""
	if err := h.job.Enter(ctx, migrate.Preparing, 0, 0); err != nil {
		return err
	}
	h.job.Tell(fmt.Sprintf("resuming the rebuild of %s, which has %d rows copied", h.table(), from.Rows))
	if err := h.requireReady(ctx, neighbours(h.change)); err != nil {
		return fmt.Errorf("%w: %w", errNotReady, err)
	}
	return h.run(ctx, from)
}

func (h *shadow) run(ctx context.Context, from rebuild.Checkpoint) (err error) {
	if err := h.ensureAddress(ctx); err != nil {
		return err
	}
	if !from.Copied {
		if err := h.trim(ctx, from.Through); err != nil {
			return err
		}
	}
	if h.replicas, err = h.newReplicas(); err != nil {
		return err
	}
	defer h.closeReplicas()
	if h.capture, err = h.startCapture(ctx); err != nil {
		return err
	}
	err = rebuild.Run(ctx, h.job, h, from)
	h.capture.stop()
	if err != nil {
		return err
	}
	return h.complete(ctx)
}

// trim removes the chunks that landed after the last checkpoint.
func (h *shadow) trim(ctx context.Context, after rebuild.Key) error {
	s, err := h.openSession(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	for deleted := int64(1); deleted > 0 && err == nil; {
		deleted, err = s.conn.Exec(ctx, "DELETE FROM "+h.at.SQL()+" WHERE "+h.shadowKey().within(rebuild.Range{After: after})+" LIMIT 10000")
	}
	return err
}

// Traits implements rebuild.Shadow.
func (h *shadow) Traits() rebuild.Traits {
	return rebuild.Traits{
		Rows: h.Before.Rows, MaxChunkRows: min(100_000, keyMemory/newKeyset("", h.key).maxBytes()),
		Serial: h.numbered != "", Resumed: h.resumed,
	}
}

// Save implements rebuild.Shadow.
func (h *shadow) Save(ctx context.Context, c rebuild.Checkpoint) error {
	return h.saveCheckpoint(ctx, h.job.Run.ID, c)
}

// BuildIndexes implements rebuild.Shadow. It also has the server sample the shadow, so that the
// first queries after the swap are not planned for an empty table.
func (h *shadow) BuildIndexes(ctx context.Context) error {
	now, err := h.db.Definition(ctx, h.at)
	if err != nil {
		return err
	}
	var adds []string
	for _, index := range h.After.Definition.Indexes {
		if !hasItem(now.Indexes, index.Name) {
			adds = append(adds, "ADD "+index.SQL)
		}
	}
	if err := h.admin.Prefer(ctx, "innodb_ddl_buffer_size = CAST(GREATEST(@@innodb_ddl_buffer_size, 64 << 20) AS UNSIGNED)"); err != nil {
		return err
	}
	// Giving way at the end would throw the work away, and only instep waits behind this lock.
	err = runAll(ctx, h.admin, fmt.Sprintf("SET lock_wait_timeout = %.0f", max(h.job.Options.RetryFor, time.Second).Seconds()),
		alterSQL(h.at, adds, inPlace), "ANALYZE TABLE "+h.at.SQL(), "SET "+h.locker.ServerTimeout())
	if err != nil {
		return fmt.Errorf("cannot build the indexes of %s on its shadow: %w", h.table(), err)
	}
	return h.buildHistograms(ctx)
}

// buildHistograms makes those that the server's ALTER would keep: of columns that it leaves alone.
func (h *shadow) buildHistograms(ctx context.Context) error {
	histograms, err := h.db.Histograms(ctx, h.table())
	for name, clause := range histograms {
		old, _ := h.Before.Column(name)
		if now, _ := h.target(name); err == nil && now == old {
			err = mysql.Run(ctx, h.admin, "ANALYZE TABLE "+h.at.SQL()+" UPDATE HISTOGRAM ON "+syntax.Ident(name)+" "+clause)
		}
	}
	return err
}

// Describe implements rebuild.Shadow.
func (h *shadow) Describe(ctx context.Context, key rebuild.Key) string {
	ks := newKeyset(h.table().SQL(), h.key)
	values := ks.literals(key)
	shown := ks.each(", ", func(i int, c keyColumn) string {
		switch c.Family() {
		case mysql.Text:
			return "QUOTE(CONVERT(" + values[i] + " USING utf8mb4))"
		case mysql.Enum:
			if c.Base == "enum" {
				return "QUOTE(ELT(" + values[i] + ", " + strings.Join(c.Labels(), ", ") + "))"
			}
		default:
		}
		return syntax.Literal(values[i])
	})
	row, err := mysql.QueryRow(ctx, h.db, "SELECT "+shown)
	return ks.each(", ", func(i int, c keyColumn) string {
		if err != nil {
			return c.Name + "=" + values[i]
		}
		return c.Name + "=" + row.Text(i)
	})
}
