// Package chunked runs an UPDATE or a DELETE of a large table in chunks. It is the part of package batch for MySQL and MariaDB.
//
// A chunk is the statement itself, with a range of the table's key added to its condition. The chunks add up to the
// whole if no row changes its key, and no chunk sees what an earlier one has done. The planner refuses a statement
// for which the text and the catalog do not show that.
package chunked

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/batch"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/throttle"
	"instep/internal/mysql/syntax"
)

// manyRows are surely more than batch.LargeTable. They show a large table whose statistics are stale.
const manyRows = 200_000

// errUndecided is for a statement whose table is not yet as it will find it.
var errUndecided = errors.New("undecided")

// Target is a statement that is to run in chunks.
type Target struct {
	subject subject
	key     key
	start   batch.State
}

// planner decides a script's units in order. It changes nothing.
type planner struct {
	db     *mysql.DB
	script *script.Script
	// session has had the script's SETs so far.
	session *mysql.Conn
	// anySize is for a statement that has begun. It must go on in chunks, though they may have left its table small.
	anySize bool
	// replaced are the tables that statements which have yet to run make, drop or rename. Those that they
	// alter are true in altered if they may get another key, and false otherwise.
	replaced, altered map[syntax.Name]bool
	// guarded says that one of those statements may turn out to be an ALTER, of any table.
	guarded bool
}

// Next returns the job's next statement if that is to run in chunks. The session is the user's.
func Next(ctx context.Context, db *mysql.DB, s *script.Script, job *migrate.Job, session *mysql.Conn) (*Target, error) {
	state, err := journal.DecodeInFlight(job.Run.Position.InFlight)
	if err != nil || state.Batch == nil && (!job.Options.Batch || job.Run.Position.InFlight != nil) {
		return nil, err
	}
	p := &planner{db: db, script: s, session: session, anySize: state.Batch != nil}
	target, err := p.plan(ctx, job.Run.Position.Done)
	switch {
	case err != nil || state.Batch == nil:
		return target, err
	case target == nil:
		return nil, errors.New("the table of this statement is gone, and an earlier run has begun to change it\n  run instep abort")
	}
	target.start, err = state.Batch.Resume(target.start)
	return target, err
}

// Revise is given the steps of a run's remaining units, and changes those that are to run in chunks.
func Revise(ctx context.Context, db *mysql.DB, s *script.Script, run *migrate.Run, opts migrate.Options, steps []migrate.Step) error {
	state, err := journal.DecodeInFlight(run.Position.InFlight)
	if err != nil {
		return err
	}
	wanted := func(st migrate.Statement) bool { return opts.With(st.Directives).Batch }
	if state.Batch == nil && !slices.ContainsFunc(s.Statements, wanted) {
		return nil
	}
	session, err := script.OpenDry(ctx, db)
	if err != nil {
		return err
	}
	defer session.Close()
	p := &planner{db: db, script: s, session: session, replaced: map[syntax.Name]bool{}, altered: map[syntax.Name]bool{}}
	for i, st := range s.Statements {
		switch place := i - run.Position.Done; {
		case place == 0 && state.Batch != nil:
			state.Batch.Describe(&steps[place])
		case place >= 0 && wanted(st):
			err = p.revise(ctx, i, &steps[place])
		}
		if err == nil {
			err = p.follow(ctx, i, i >= run.Position.Done)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", st.Origin, err)
		}
	}
	if !slices.ContainsFunc(steps, func(step migrate.Step) bool { return step.Method == migrate.Batched }) {
		return nil
	}
	opts.Threads = 0 // the chunks run in the user's session
	return throttle.CheckLimits(ctx, db, opts)
}

func (p *planner) revise(ctx context.Context, i int, step *migrate.Step) error {
	target, err := p.plan(ctx, i)
	switch {
	case errors.Is(err, errUndecided):
		step.Method = migrate.Undecided
		step.Why = "whether it runs in chunks depends on an earlier statement"
		step.Locks = "the rows of one chunk at a time, or of a small table"
		step.Blocking = false
		step.Notes = nil
	case err != nil:
		return err
	case target != nil:
		target.start.Describe(step)
	}
	return nil
}

// follow takes note of unit i. Pending says that it has yet to run.
func (p *planner) follow(ctx context.Context, i int, pending bool) error {
	u := p.script.Units[i]
	p.guarded = p.guarded || pending && p.script.PreparedText(i) != nil
	for _, part := range u.Parts {
		if err := script.TrySet(ctx, p.session, part); err != nil {
			return err
		}
	}
	if !pending || u.Kind != syntax.DDL {
		return nil
	}
	ts := u.Parts[0].Tokens()
	if u.Alter != nil && u.Alter.NewName() == u.Alter.Table {
		name := p.db.Fold(u.Alter.Table)
		p.altered[name] = p.altered[name] || ts.Contains("PRIMARY", "UNIQUE", "MODIFY", "CHANGE", "RENAME", "DROP", "ENGINE")
		return nil
	}
	refs, _ := syntax.TableRefs(ts, u.Parts[0].Schema)
	for _, ref := range refs {
		p.replaced[p.db.Fold(ref.Name)] = true
	}
	return nil
}

// plan returns nil for a unit that needs no chunks, and refuses one that needs them and cannot have them.
func (p *planner) plan(ctx context.Context, i int) (*Target, error) {
	u := p.script.Units[i]
	for _, part := range u.Parts {
		s, err := p.largeSubject(ctx, part)
		switch {
		case u.Grouped && errors.Is(err, errUndecided):
		case err != nil:
			return nil, err
		case s == nil:
		case u.Grouped:
			return nil, batch.RefuseWritten(s.table.Name.String())
		case u.LockedAt != "":
			return nil, s.refuse("the LOCK TABLES at "+u.LockedAt+" asks that nobody see it half done", "remove that")
		case u.Needs != "":
			return nil, s.refuse("an interruption would lose temporary table "+u.Needs, "make that an ordinary table")
		default:
			return p.target(ctx, *s, p.script.Statements[i].Digest)
		}
	}
	return nil, nil
}

// largeSubject returns nil for a statement that is no UPDATE or DELETE, or is brief as it is.
func (p *planner) largeSubject(ctx context.Context, part script.Part) (*subject, error) {
	if part.Kind != syntax.DML {
		return nil, nil
	}
	d := parseDML(part.Tokens(), part.Schema)
	if d == nil {
		return nil, nil
	}
	written, err := p.writtenTables(ctx, d)
	if err != nil {
		return nil, err
	}
	for _, ref := range written {
		s, err := p.ifLarge(ctx, d, ref)
		if s != nil && len(written) > 1 {
			return nil, s.refuse("the statement writes other tables too", "write one statement for each")
		}
		if s != nil || err != nil {
			return s, err
		}
	}
	return nil, nil
}

// writtenTables returns those of a statement's sources that it changes.
func (p *planner) writtenTables(ctx context.Context, d *dml) (written []tableRef, err error) {
	if len(d.sources) == 1 {
		return d.sources, nil
	}
	undecided := false
	for _, ref := range d.sources {
		writes := slices.ContainsFunc(d.deleted, func(alias string) bool { return strings.EqualFold(alias, ref.alias) })
		for _, c := range d.assigned {
			if c.qualifier != "" {
				writes = writes || c.is(ref, c.name)
				continue
			}
			columns, err := p.db.Columns(ctx, ref.name)
			if err != nil {
				return nil, err
			}
			writes = writes || slices.ContainsFunc(columns, func(has mysql.Column) bool { return c.is(ref, has.Name) })
		}
		if writes {
			written = append(written, ref)
		}
		_, altered := p.altered[p.db.Fold(ref.name)]
		undecided = undecided || altered || p.guarded || p.replaced[p.db.Fold(ref.name)]
	}
	if written == nil && undecided {
		return nil, errUndecided
	}
	return written, nil
}

func (p *planner) ifLarge(ctx context.Context, d *dml, ref tableRef) (*subject, error) {
	if p.replaced[p.db.Fold(ref.name)] {
		return nil, errUndecided
	}
	t, err := p.db.Table(ctx, ref.name)
	if err != nil {
		return nil, err
	}
	if t == nil {
		isView, err := p.db.Exists(ctx, ref.name)
		if isView {
			return nil, batch.RefuseView(ref.name.String())
		}
		return nil, err
	}
	s := &subject{dml: d, ref: ref, table: t}
	switch {
	case p.anySize:
		return s, nil
	case slices.ContainsFunc(t.Indexes, func(index mysql.Index) bool { return index.Unique && d.listsRows(ref, index.Columns) }):
		return nil, nil
	case t.Bytes > batch.LargeTable:
		return s, nil
	}
	beyond, err := p.db.Query(ctx, fmt.Sprintf("SELECT 1 FROM %s LIMIT 1 OFFSET %d", t.Name.SQL(), manyRows))
	if len(beyond) == 0 {
		return nil, err
	}
	t.Rows = max(t.Rows, manyRows)
	return s, nil
}

func (p *planner) target(ctx context.Context, s subject, digest string) (*Target, error) {
	if err := s.checkText(); err != nil {
		return nil, err
	}
	k, refusal := s.chooseKey()
	if s.table.Engine != "InnoDB" {
		refusal = s.refuse("its engine is "+s.table.Engine+", so a chunk cannot commit together with the journal", "change it to InnoDB")
	}
	if refusal != nil && (p.guarded || p.altered[p.db.Fold(s.table.Name)]) {
		return nil, errUndecided
	}
	if refusal != nil {
		return nil, refusal
	}
	if err := s.checkReach(ctx, p.db); err != nil {
		return nil, err
	}
	identity, err := p.identity(ctx, s, k)
	if err != nil {
		return nil, err
	}
	start := batch.State{
		Digest:   digest,
		Table:    p.db.Fold(s.table.Name).String(),
		Key:      strings.Join(rowkey.New("", k.columns).Names(), ", "),
		Rows:     s.table.Rows,
		Identity: identity,
	}
	return &Target{subject: s, key: k, start: start}, nil
}

// identity is as in batch.State. It refuses a time zone in which two keys could have one text.
func (p *planner) identity(ctx context.Context, s subject, k key) (string, error) {
	identity, err := p.db.CreateTime(ctx, s.table.Name)
	for _, c := range k.columns {
		identity += ", " + c.FullType()
	}
	if err != nil || !k.hasTimestamp() {
		return identity, err
	}
	row, err := mysql.QueryRow(ctx, p.session, "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) LIMIT 1")
	if err != nil {
		return "", err
	}
	zone := row.Text(0)
	if zone != "UTC" && !strings.HasPrefix(zone, "+") && !strings.HasPrefix(zone, "-") {
		return "", s.refuse("its key has a TIMESTAMP, and time zone "+zone+" may repeat an hour", "put SET time_zone = '+00:00' before the statement")
	}
	return identity + ", " + zone, nil
}
