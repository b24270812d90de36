package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/migrate"
)

// stampPrefix tells a digest of a tool's entry from the id of a run.
const stampPrefix = "row "

// comparison decides for each file of a folder whether it is to run, from instep's record and the tool's entry:
//
//	record         entry   verdict
//	none or Begun  none    it runs
//	none or Begun  there   the tool has applied it, and instep records that
//	done           none    the tool's table is behind, and is brought forward
//	Shared         none    the tool has rolled it back, and it runs again
//
// The last two are refused where the rest of the histories tells against them.
type comparison struct {
	folder Folder
	store  Store
	status *status

	// stored is the history as it is, and records as it stands once finished runs and new keys are counted.
	stored, records map[Version]Record
	// runs are the unfinished ones of the records.
	runs       map[Version]*migrate.Run
	unfinished []*migrate.Run
	// floor is the version that a baseline migration stands for, or "".
	floor Version

	// These name files, for the notes.
	baselined, adopted, skipped, forwarded, rolledBack []string
}

func newComparison(ctx context.Context, db Database, f Folder, s *status, records []Record) (c *comparison, err error) {
	c = &comparison{folder: f, store: db.History(), status: s, stored: map[Version]Record{}, records: map[Version]Record{}, runs: map[Version]*migrate.Run{}}
	c.unfinished, err = db.Journal().Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		if r.Format > Format {
			return nil, fmt.Errorf("the history of migrations has format %d, and this instep reads up to format %d\n  use a newer instep", r.Format, Format)
		}
		c.stored[r.Version] = r
		if i := slices.IndexFunc(c.unfinished, func(run *migrate.Run) bool { return run.ID == r.Run }); i >= 0 {
			c.runs[r.Version] = c.unfinished[i]
		} else if r.State == Begun {
			run, err := db.Journal().Run(ctx, r.Run)
			if err != nil {
				return nil, err
			}
			if run != nil && run.Status == migrate.Finished {
				r.State = Applied
			}
		}
		c.records[r.Version] = r
	}
	return c, nil
}

func (c *comparison) run() error {
	c.rekey()
	if err := c.checkTableKept(); err != nil {
		return err
	}
	first := c.chooseCumulative()
	for i, m := range c.folder.Migrations {
		var err error
		switch r, known := c.records[m.key()]; {
		case m.Kind == Repeatable:
			err = c.judgeRepeatable(m)
		case known && r.State != Begun:
			err = c.judgeDone(m, r, c.folder.Migrations[i+1:])
		case m.Kind == Cumulative && m.key() != first && !c.entered(m.key()):
		case m.Kind == Versioned && m.Version.atMost(c.floor) && !c.entered(m.key()):
		default:
			err = c.judgeNew(m, r)
		}
		if err != nil {
			return err
		}
	}
	if err := c.judgeFileless(); err != nil {
		return err
	}
	if err := c.checkLayoutKept(); err != nil {
		return err
	}
	c.conclude()
	return nil
}

// rekey moves the records that a file has under another key: its number, from a release that knew no
// other, a time that has been edited in Drizzle's journal, or its key under the tool that the folder had before.
func (c *comparison) rekey() {
	byName := map[string]Record{}
	for _, r := range c.records {
		byName[r.Name] = r
	}
	for _, m := range c.folder.Migrations {
		r, named := byName[m.File]
		sameTool := r.Version.isNumber() == m.key().isNumber() // otherwise this table says nothing of the record
		if _, known := c.records[m.key()]; known || !named || sameTool && c.isRolledBack(r) {
			continue
		}
		delete(c.records, r.Version)
		c.runs[m.key()] = c.runs[r.Version]
		r.Version = m.key()
		if r.State == Shared {
			r.State = Applied
		}
		c.records[r.Version] = r
	}
}

func (c *comparison) entered(key Version) bool {
	_, entered := c.status.tool.Entries[key]
	return entered
}

// inTool reports whether the tool would skip a file.
func (c *comparison) inTool(key Version) bool {
	tool := c.status.tool
	version := Version(strings.TrimPrefix(string(key), cumulativePrefix))
	return c.entered(key) || key.atMost(tool.Through) || version.atMost(tool.Baseline)
}

func (c *comparison) isRolledBack(r Record) bool {
	return r.State == Shared && c.status.tool.State == TablePresent && !c.inTool(r.Version)
}

// isDone reports whether instep's history has a file as applied.
func (c *comparison) isDone(key Version) bool {
	r, known := c.records[key]
	return known && r.State != Begun && !c.isRolledBack(r)
}

// isLate reports whether instep has passed a file's place without seeing it. That a tool counts
// all up to its highest key as applied then says nothing about the file.
func (c *comparison) isLate(m Migration) bool {
	for key := range c.stored {
		if m.key().atMost(key) && key != m.key() && c.isDone(key) {
			return true
		}
	}
	return false
}

// checkTableKept refuses to guess whether the migrations have gone together with the tool's table.
func (c *comparison) checkTableKept() error {
	if state := c.status.tool.State; state == TablePresent || state == TableIgnored {
		return nil
	}
	var last Version
	var lost *Migration
	for _, m := range c.folder.Migrations {
		if m.Kind != Repeatable && c.records[m.key()].State == Shared && m.Version != "" && !m.Version.atMost(c.folder.Baseline) {
			lost = &m
			last = slices.MaxFunc([]Version{last, m.Version}, Version.Compare)
		}
	}
	if lost != nil {
		return fmt.Errorf("%s's table %s is gone, and instep's own history still has %s\n"+
			"  if it has another name, pass --history-table; if the migrations are in place without it, pass --baseline %s once\n"+
			"  if the database has been emptied, drop %s too",
			c.status.table.Tool(), c.status.table.Name(), lost.File, last, c.store.Place())
	}
	for key, r := range c.records {
		if r.State == Shared {
			r.State = Applied
			c.records[key] = r
		}
	}
	return nil
}

// checkLayoutKept refuses to run files once a stray one hides the tool's table, which may have them as applied.
func (c *comparison) checkLayoutKept() error {
	if c.folder.Stray == "" || len(c.status.pending) == 0 {
		return nil
	}
	for _, r := range c.records {
		if r.State == Shared {
			return fmt.Errorf("the history is shared with another tool, and %s lacks the layout of the files before it\n"+
				"  name and mark it as they are or, to leave that tool's table alone from now on, pass --history-table none", c.folder.Stray)
		}
	}
	return nil
}

// chooseCumulative sets the floor, and returns the key of the baseline migration that is to run, if one is.
func (c *comparison) chooseCumulative() (first Version) {
	fresh := len(c.status.tool.Entries) == 0 && c.status.tool.Baseline == "" && !c.folder.Baseline.isNumber()
	for key, r := range c.records {
		version, cumulative := strings.CutPrefix(string(key), cumulativePrefix)
		if cumulative && c.isDone(key) {
			c.floor = Version(version)
		}
		if run := c.runs[key]; run != nil && r.State == Begun && (run.Position.Changed || run.Working()) {
			fresh = false
			if cumulative {
				first = key
			}
		}
		fresh = fresh && !c.isDone(key)
	}
	for _, m := range c.folder.Migrations {
		if m.Kind == Cumulative && (fresh || m.key() == first) {
			first = m.key()
			c.floor = m.Version
		}
	}
	return first
}

// judgeNew is for a file that instep has not finished. Its record may be the zero one.
func (c *comparison) judgeNew(m Migration, r Record) error {
	key, tool := m.key(), c.status.tool
	begun := r.State == Begun
	r = Record{Format: Format, Version: key, Name: m.File, Checksum: m.checksum(), State: Begun, Salt: r.Salt}
	byTool := c.entered(key) || key.atMost(tool.Baseline) || c.inTool(key) && m.Kind == Versioned && !c.isLate(m)
	switch {
	case c.folder.takesAsApplied(m):
		c.baselined = append(c.baselined, m.File)
	case !byTool && !begun && tool.OnlyHighest && c.inTool(key):
		return c.lateAndPassed(m)
	case !byTool:
		c.status.pending = append(c.status.pending, pending{m, r})
		return nil
	case tool.Entries[key].contradicts(m):
		return c.editedSinceTool(m)
	case c.entered(key) || tool.OnlyHighest || key.atMost(tool.Baseline):
		c.adopted = append(c.adopted, m.File)
	default:
		c.skipped = append(c.skipped, m.File)
	}
	if byTool {
		if err := c.abandon(m, "been applied by "+c.status.table.Tool()); err != nil {
			return err
		}
	}
	r.State = Baselined
	c.keep(m, r)
	return nil
}

// judgeDone is for a file that instep has as applied. Later are the files that follow it.
func (c *comparison) judgeDone(m Migration, r Record, later []Migration) error {
	key := m.key()
	if c.isRolledBack(r) {
		again, err := c.judgeRolledBack(m, r, later)
		if again || err != nil {
			return err
		}
	}
	entry := c.status.tool.Entries[key]
	redone := entry.Stamp != "" && strings.HasPrefix(r.Run, stampPrefix) && r.Run != entry.digest()
	switch {
	case r.Checksum != m.checksum() && !entry.confirms(m) && (!redone || entry.contradicts(m)):
		return c.edited(m, r)
	case entry.contradicts(m) && r.Run != entry.digest() && !c.folder.takesAsApplied(m):
		return c.editedSinceTool(m)
	}
	if r.State != Shared && c.status.tool.State == TablePresent && !c.inTool(key) && !c.folder.takesAsApplied(m) {
		diverged := slices.IndexFunc(later, func(l Migration) bool { return l.Kind == Versioned && c.entered(l.key()) && !c.isDone(l.key()) })
		if diverged >= 0 {
			return c.contradiction(m, r, later[diverged])
		}
	}
	if run := c.runs[key]; r.State == Shared && run != nil && run.Status == migrate.Running {
		c.status.pending = append(c.status.pending, pending{m, r}) // it has committed, and has yet to be tidied up
		return nil
	}
	if r.State == Shared {
		if err := c.abandon(m, "taken effect"); err != nil {
			return err
		}
	}
	r.Checksum = m.checksum()
	c.keep(m, r)
	return nil
}

// judgeRolledBack is for a file that has left the tool's table. It reports whether the file runs again.
func (c *comparison) judgeRolledBack(m Migration, r Record, later []Migration) (again bool, err error) {
	// A tool rolls back from the end, so a gap is more likely a row that was lost.
	stays := slices.IndexFunc(later, func(l Migration) bool {
		return l.Kind == Versioned && c.records[l.key()].State == Shared && c.isDone(l.key())
	})
	switch baselined := c.folder.takesAsApplied(m); {
	case stays >= 0 && baselined:
		return false, nil
	case stays >= 0:
		return false, c.contradiction(m, r, later[stays])
	case baselined:
		return false, fmt.Errorf("%s has rolled back %s, and --baseline says that it is applied\n"+
			"  leave --baseline out to run it again; if it is in place, first run: %s", c.status.table.Tool(), m.Source.Name, c.store.ForgetSQL(r))
	}
	c.rolledBack = append(c.rolledBack, m.File)
	return true, c.restart(m)
}

// judgeRepeatable goes by the history that has seen the file last.
func (c *comparison) judgeRepeatable(m Migration) (err error) {
	if c.status.table != nil {
		m, err = c.status.table.Expand(m)
		if err != nil {
			return err
		}
	}
	r, known := c.records[m.key()]
	same := r.Checksum == m.checksum()
	run := c.runs[m.key()]
	var done bool
	switch {
	case same && run != nil && (r.State == Begun || run.Status == migrate.Running):
		c.status.pending = append(c.status.pending, pending{m, r})
		return nil
	case known && r.State != Shared || c.status.tool.State != TablePresent:
		done = same && r.State != Begun
	default:
		done = c.status.tool.Entries[m.key()].confirms(m)
	}
	if !done {
		return c.restart(m)
	}
	c.keep(m, Record{Format: Format, Version: m.key(), Name: m.File, Checksum: m.checksum(), State: cmp.Or(r.State, Baselined), Salt: r.Salt})
	return nil
}

// restart has a file run from its first statement, with a new record.
func (c *comparison) restart(m Migration) error {
	delete(c.records, m.key())
	r := Record{Format: Format, Version: m.key(), Name: m.File, Checksum: m.checksum(), State: Begun}
	c.status.pending = append(c.status.pending, pending{m, r})
	return c.abandon(m, "been edited or rolled back")
}

// abandon gives up a file's unfinished run, unless that has work to be removed.
func (c *comparison) abandon(m Migration, fate string) error {
	run := c.runs[m.key()]
	if run == nil {
		return nil
	}
	if run.Working() || run.Alive {
		return fmt.Errorf("%s has %s since instep began it, and that apply is unfinished\n  run instep abort, and then this command again", m.Source.Name, fate)
	}
	c.status.abandoned = append(c.status.abandoned, run.ID)
	return nil
}

// keep stores a file as done, in the tool's table too.
func (c *comparison) keep(m Migration, r Record) {
	s := c.status
	if s.shares() {
		entry, entered := s.tool.Entries[m.key()]
		if !c.inTool(m.key()) || m.Kind == Repeatable && !entry.confirms(m) {
			s.change.ToolSQL = append(s.change.ToolSQL, s.table.RecordSQL(m, 0))
			c.forwarded = append(c.forwarded, m.File)
			r.Run = ""
		} else if entered && entry.Stamp != "" {
			r.Run = entry.digest()
		}
		r.State = Shared
	}
	c.records[m.key()] = r
}

func (e ToolEntry) digest() string {
	return fmt.Sprintf("%s%.12x", stampPrefix, sha256.Sum256([]byte(e.Stamp)))
}

// judgeFileless looks at the records that have no file. That is usual when an older release starts,
// but a file that has only been given another number would run twice.
func (c *comparison) judgeFileless() error {
	fileless := maps.Clone(c.records)
	for _, m := range c.folder.Migrations {
		delete(fileless, m.key())
	}
	var names []string
	for key, r := range fileless {
		if c.isRolledBack(r) {
			delete(c.records, key)
			continue
		}
		part := ""
		if r.State == Begun {
			if run := c.runs[key]; run == nil || !run.Position.Changed {
				continue
			}
			part = " in part"
		}
		if i := slices.IndexFunc(c.status.pending, func(p pending) bool {
			return p.Record.Checksum == r.Checksum && p.migration.Kind != Repeatable && strings.TrimSpace(p.migration.Source.Text) != ""
		}); i >= 0 {
			return fmt.Errorf("%s was applied%s as %s, and would run again under its new version\n  give it its old name",
				c.status.pending[i].migration.Source.Name, part, r.Name)
		}
		names = append(names, r.Name+part)
	}
	slices.Sort(names)
	c.status.note("applied, but not in the folder", names)
	return nil
}

// conclude works out the change to instep's history, and the notes.
func (c *comparison) conclude() {
	s := c.status
	for _, key := range slices.Sorted(maps.Keys(c.stored)) {
		if _, kept := c.records[key]; !kept {
			s.change.Forget = append(s.change.Forget, c.stored[key])
		}
	}
	var latest Version
	for _, key := range slices.Sorted(maps.Keys(c.records)) {
		if r := c.records[key]; r != c.stored[key] {
			s.change.Remember = append(s.change.Remember, r)
		}
	}
	for _, m := range c.folder.Migrations {
		if r, known := c.records[m.key()]; known && r.State != Begun && m.Version.Compare(latest) > 0 {
			latest = m.Version
		}
	}
	for _, p := range s.pending {
		if m := p.migration; m.Version.atMost(latest) && m.Version != latest {
			s.notes = append(s.notes, fmt.Sprintf("%s runs out of order, after version %s", m.File, latest))
		}
	}
	s.note("--baseline takes as applied, without running", c.baselined)
	if s.table == nil {
		return
	}
	tool, table := s.table.Tool(), s.table.Name()
	if s.tool.State == TableCreatable {
		s.notes = append(s.notes, fmt.Sprintf("the history is shared with %s, in a new table %s", tool, table))
	}
	s.note(fmt.Sprintf("%s has applied, as %s shows", tool, table), c.adopted)
	s.note(tool+" has passed over these without running them, and so does instep", c.skipped)
	s.note(tool+" has rolled back, so these run again", c.rolledBack)
	s.note(fmt.Sprintf("%s is behind, and is given", table), c.forwarded)
}
