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
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// errStartOver means that an interrupted rebuild had made nothing worth keeping, and is undone.
var errStartOver = errors.New("start the rebuild over")

// crew is the rebuilds that end in one swap: mostly one, but several for a key and its children.
// It implements keyreplay.Shadow, with their rows as one sequence. See place.
type crew struct {
	*Server
	job     *migrate.Job
	advance advance
	admin   *mysql.Conn
	locker  *mysql.Locker
	members []*shadow

	resumed  bool
	replicas []*replica
	counter  *writeCounter // nil if there is none

	replicationChecked time.Time
}

func (s *Server) crewFor(job *migrate.Job, state inFlight) *crew {
	c := &crew{Server: s, job: job, advance: state.Advance, admin: s.claim.admin, locker: &mysql.Locker{DB: s.db, Timeout: job.Options.LockTimeout}}
	for _, r := range state.rebuilds() {
		h := &shadow{crew: c, rebuildState: r, at: r.Shadow}
		if h.Private != "" {
			h.at.Schema = h.Private
		}
		c.members = append(c.members, h)
	}
	return c
}

// each does something for one member after the other, until it fails.
func (c *crew) each(ctx context.Context, do func(*shadow, context.Context) error) error {
	for _, h := range c.members {
		if err := do(h, ctx); err != nil {
			return err
		}
	}
	return nil
}

// member returns the rebuild of a table, or nil.
func (c *crew) member(table syntax.Name) *shadow {
	if i := slices.IndexFunc(c.members, func(h *shadow) bool { return h.table() == table }); i >= 0 {
		return c.members[i]
	}
	return nil
}

// isOurs reports whether a trigger or a foreign key is one of the crew's.
func (c *crew) isOurs(name string) bool {
	return slices.ContainsFunc(c.members, func(h *shadow) bool { return strings.HasPrefix(name, h.standInPrefix()) })
}

// subject names the tables for people.
func (c *crew) subject() string {
	names := make([]string, len(c.members))
	for i, h := range c.members {
		names[i] = h.table().String()
	}
	return strings.Join(names, ", ")
}

func (c *crew) saveState(ctx context.Context) error {
	state := inFlight{Advance: c.advance, Rebuild: c.members[0].rebuildState}
	for _, h := range c.members[1:] {
		state.Others = append(state.Others, h.rebuildState)
	}
	return c.job.SaveInFlight(ctx, encode(state))
}

// record changes every member's state, and saves it.
func (c *crew) record(ctx context.Context, change func(*rebuildState)) error {
	for _, h := range c.members {
		change(h.rebuildState)
	}
	return c.saveState(ctx)
}

// resetAdmin readies the admin connection for DDL on the first table's schema.
func (c *crew) resetAdmin(ctx context.Context) error {
	if err := mysql.Run(ctx, c.admin, "ROLLBACK; UNLOCK TABLES; DO RELEASE_LOCK("+c.bridgeLock()+")"); err != nil {
		return err
	}
	if err := errors.Join(c.admin.Neutral(ctx), c.admin.Prefer(ctx, lenient...)); err != nil {
		return err
	}
	// Replicas that filter by database go by the default one.
	err := mysql.Run(ctx, c.admin, c.zoneSQL()+"; SET "+c.locker.ServerTimeout()+"; USE "+syntax.Ident(c.members[0].table().Schema))
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	return err
}

// zoneSQL sets the script's time zone. MySQL's catalog shows a TIMESTAMP's default in the zone of the table's last ALTER.
func (c *crew) zoneSQL() string {
	return "SET time_zone = " + syntax.Literal(c.members[0].Settings.TimeZone)
}

// ddl runs one statement of instep's own, giving way to the application as often as it takes.
func (c *crew) ddl(ctx context.Context, sql string, tables ...syntax.Name) error {
	if sql == "" {
		return nil
	}
	return c.job.Retry(ctx, func() error { return retryable(c.locker.Try(ctx, c.admin, sql, tables)) }, wait.Sleep)
}

func (c *crew) resume(ctx context.Context) (err error) {
	for _, h := range c.members {
		h.KeepOld = h.KeepOld || c.job.Options.KeepOld && !h.Second
	}
	completed, found, err := c.recover(ctx)
	if err != nil {
		return err
	}
	if completed {
		return restoreCheckNames(ctx, c)
	}
	if len(found) < len(c.members) || !c.members[0].Built {
		if err := c.dropShadows(ctx, found); err != nil {
			return err
		}
		if c.members[0].Second {
			return restoreCheckNames(ctx, c)
		}
		if err := c.job.SaveInFlight(ctx, nil); err != nil {
			return err
		}
		return errStartOver
	}
	from, err := c.checkpoint(ctx, c.job.Run.ID)
	if err != nil {
		return err
	}
	c.resumed = from.Copied || from.Through != ""
	if err := c.job.Enter(ctx, migrate.Preparing, 0, 0); err != nil {
		return err
	}
	c.job.Tell(fmt.Sprintf("resuming the rebuild of %s, which has %d rows copied", c.subject(), from.Rows))
	for _, h := range c.members {
		h.blueprint, err = design(h.rebuildState)
		if err != nil {
			return err
		}
		if err := c.requireReady(ctx, neighbours(h.change), h.byTriggers()); err != nil {
			return fmt.Errorf("%w: %w", errNotReady, err)
		}
	}
	return c.run(ctx, from)
}

func (c *crew) run(ctx context.Context, from rebuild.Checkpoint) (err error) {
	if err := c.each(ctx, (*shadow).ensureAddress); err != nil {
		return err
	}
	if !from.Copied {
		if err := c.trim(ctx, from.Through); err != nil {
			return err
		}
	}
	c.replicas, err = c.newReplicas()
	if err != nil {
		return err
	}
	defer c.closeReplicas()
	c.counter, err = newWriteCounter(ctx, c.db)
	if err != nil {
		return err
	}
	err = c.each(ctx, (*shadow).startCapture)
	if err == nil {
		err = keyreplay.Run(ctx, c.job, c, c.startOfReplay(from))
	}
	for _, h := range c.members {
		if h.capture != nil {
			h.capture.stop()
		}
	}
	if err != nil {
		return err
	}
	if err := c.complete(ctx); err != nil {
		return err
	}
	return restoreCheckNames(ctx, c)
}

func (c *crew) trim(ctx context.Context, after rebuild.Key) error {
	s, err := c.openSessions(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.across(ctx, rebuild.Range{After: after}, func(s *session, r rebuild.Range) error { return s.trim(ctx, r) })
}

func (c *crew) startOfReplay(from rebuild.Checkpoint) keyreplay.Start {
	start := keyreplay.Start{From: from, Resumed: c.resumed}
	for _, h := range c.members {
		start.Numbered = start.Numbered || h.numbered != ""
		if !h.byTriggers() {
			start.Log = tallier{c}
		}
	}
	return start
}

// Size implements keyreplay.Shadow.
func (c *crew) Size() rebuild.Size {
	size := rebuild.Size{MaxChunkRows: c.members[0].maxChunkRows()}
	for _, h := range c.members {
		size.Rows += h.Before.Rows
		size.MaxChunkRows = min(size.MaxChunkRows, h.maxChunkRows())
	}
	return size
}

// Save implements keyreplay.Shadow.
func (c *crew) Save(ctx context.Context, checkpoint rebuild.Checkpoint) error {
	return c.saveCheckpoint(ctx, c.job.Run.ID, checkpoint)
}

// BuildIndexes implements keyreplay.Shadow.
func (c *crew) BuildIndexes(ctx context.Context) error { return c.each(ctx, (*shadow).buildIndexes) }

// Describe implements keyreplay.Shadow.
func (c *crew) Describe(ctx context.Context, key rebuild.Key) string {
	i, key := place(key)
	if len(c.members) == 1 {
		return c.members[0].describe(ctx, key)
	}
	return c.members[i].describe(ctx, key) + " of " + c.members[i].table().String()
}
