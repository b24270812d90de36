package backup

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// scratchPrefix begins the name of the database in which a target's tables are staged, and the names
// under which views wait in the target itself.
const scratchPrefix = "instep_restore_"

const journalFormat = 1

// journal is the comment of a scratch database, which lasts until the restore has finished.
type journal struct {
	Format int    `json:"format"`
	Backup string `json:"backup"` // the attempt's id
	// Mark ends the UUID of all that the restore makes, so that a second run knows the first one's work.
	Mark string `json:"mark"`
}

// target is a database that is being restored.
type target struct {
	*host
	saved         database
	name, scratch string
	exists        bool
	existing      map[string]*object
	journal       journal
	// touched says that some of the restore may be in place.
	touched bool
	unlock  func()
}

// openTarget locks a database and reads it. It changes nothing.
func openTarget(ctx context.Context, h *host, saved database, name, backup string) (_ *target, err error) {
	t := &target{host: h, saved: saved, name: name, scratch: scratchPrefix + digest([]byte(name))[:16], existing: map[string]*object{}}
	t.unlock, err = h.lock(t.scratch)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("another restore to %s is running", name)
	} else if err != nil {
		return nil, err
	}
	if err := t.read(ctx, backup); err != nil {
		t.unlock()
		return nil, err
	}
	return t, nil
}

func (t *target) read(ctx context.Context, backup string) error {
	rows, err := t.Strings(ctx, "SELECT name, engine, comment FROM system.databases WHERE name IN ("+clickhouse.Literal(t.name)+", "+clickhouse.Literal(t.scratch)+")")
	if err != nil {
		return err
	}
	for _, row := range rows {
		switch {
		case row[0] == t.name && row[1] != "Atomic" && t.saved.Definition == "":
			return fmt.Errorf("database %s has the engine %s, and a restore needs Atomic\n  pass --into to restore to a new database", t.name, row[1])
		case row[0] == t.name:
			t.exists = true
		default:
			if err := t.readJournal(row[2]); err != nil {
				return err
			}
		}
	}
	if t.journal.Backup != backup {
		mark := make([]byte, 6)
		rand.Read(mark)
		t.journal = journal{journalFormat, backup, fmt.Sprintf("%x", mark)}
	}
	objects, err := t.objects(ctx, []database{{Name: t.name, Definition: t.saved.Definition}})
	for _, o := range objects {
		t.existing[o.Name], t.touched = o, t.touched || t.made(o)
	}
	return err
}

func (t *target) readJournal(comment string) error {
	err := json.Unmarshal([]byte(comment), &t.journal) // it sets Format even if another field has a new type
	switch {
	case t.journal.Format > journalFormat:
		return newerError{"the unfinished restore in " + t.scratch, t.journal.Format, journalFormat}
	case err != nil || t.journal.Format == 0:
		return fmt.Errorf("database %s is in the way, and instep did not make it\n  rename it or drop it", t.scratch)
	}
	return nil
}

func (t *target) made(o *object) bool { return strings.HasSuffix(o.uuid, t.journal.Mark) }

func (t *target) newUUID() string {
	id := uuid.NewString()
	return id[:len(id)-len(t.journal.Mark)] + t.journal.Mark
}

// begin clears what an earlier run has left, and stores the journal.
func (t *target) begin(ctx context.Context) error {
	if err := t.clear(ctx); err != nil {
		return err
	}
	if !t.touched {
		if err := t.dropScratch(ctx); err != nil {
			return err
		}
	}
	text, _ := json.Marshal(t.journal) // strings and numbers only
	return t.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+clickhouse.Ident(t.scratch)+" ENGINE = Atomic COMMENT "+clickhouse.Literal(string(text)))
}

func (t *target) dropScratch(ctx context.Context) error {
	return t.Exec(ctx, "DROP DATABASE IF EXISTS "+clickhouse.Ident(t.scratch)+" SYNC")
}

// ensure makes the database itself.
func (t *target) ensure(ctx context.Context, warn func(string)) error {
	if t.exists {
		return nil
	}
	body := "ENGINE = Atomic COMMENT " + clickhouse.Literal(t.saved.Comment)
	if t.saved.Definition != "" {
		d, err := syntax.ReadDefinition(t.saved.Definition)
		if err == nil && d.HidesSecret() {
			warn("database " + t.name + " is not restored, since its password or key is not in the backup: " + t.saved.Definition)
			return nil
		}
		body = d.Body
	} else if t.saved.Engine != "Atomic" {
		warn("database " + t.name + " gets the engine Atomic, and the original had " + t.saved.Engine)
	}
	if err := t.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+clickhouse.Ident(t.name)+" "+body); err != nil {
		return fmt.Errorf("cannot make database %s: %w", t.name, err)
	}
	return nil
}

// end removes the staged tables. The journal stays while the restore is partly in place.
func (t *target) end(ctx context.Context, finished bool) error {
	if err := t.clear(ctx); err != nil || t.touched && !finished {
		return err
	}
	return t.dropScratch(ctx)
}

// clear drops the tables of the scratch database, and what waits in the target under a name of ours.
func (t *target) clear(ctx context.Context) error {
	scratch := "database = " + clickhouse.Literal(t.scratch)
	detached, err := t.detached(ctx, scratch)
	if err != nil {
		return err
	}
	for _, o := range detached { // only a table that loads can be dropped
		if err := t.empty(o.uuid); err != nil {
			return err
		}
		if err := t.Exec(ctx, "ATTACH TABLE IF NOT EXISTS "+o.name().SQL()); err != nil {
			return err
		}
	}
	objects, err := t.readObjects(ctx, "("+scratch+" OR database = "+clickhouse.Literal(t.name)+" AND (startsWith(name, "+clickhouse.Literal(t.scratch)+") OR "+
		"startsWith(name, "+clickhouse.Literal(innerPrefix)+") OR engine = 'MaterializedView'))")
	for _, o := range objects {
		view, inner := strings.CutPrefix(o.Name, innerPrefix)
		orphan := inner && strings.HasSuffix(view, t.journal.Mark) && !slices.ContainsFunc(objects, func(other *object) bool { return other.uuid == view })
		if o.Database == t.scratch || strings.HasPrefix(o.Name, t.scratch) || orphan {
			if err := t.drop(ctx, o.name(), o); err != nil {
				return err
			}
		}
	}
	return err
}

// empty removes the parts and the mutations of a detached table.
func (t *target) empty(uuid string) error {
	for _, d := range t.disks {
		dir := t.local(d.path + "store/" + uuid[:3] + "/" + uuid)
		entries, _ := os.ReadDir(dir) // it is not on every disk
		for _, e := range entries {
			if d.plain && e.Name() != "format_version.txt" {
				if err := os.RemoveAll(filepath.Join(dir, e.Name())); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// drop does not wait for an old table's readers, unless it is a Replicated one, whose path in Keeper must be
// free again. What the restore has made goes at once, or its files would fill the disk for minutes.
func (t *target) drop(ctx context.Context, name clickhouse.Name, o *object) error {
	sql := "DROP TABLE IF EXISTS " + name.SQL()
	if o.Engine == "Dictionary" {
		if err := t.Exec(ctx, "DROP DICTIONARY IF EXISTS "+name.SQL()); err == nil {
			return nil
		} // else it is a table that shows one
	}
	if o.Replicated || t.made(o) {
		sql += " SYNC"
	}
	return t.Exec(ctx, sql)
}
