package restore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/syntax"
)

// scratchPrefix begins the name of the database in which a target's tables are staged, and the names
// under which views wait in the target itself.
const scratchPrefix = "instep_restore_"

// scratchName is the same for every restore to a database, so the next one finds it.
func scratchName(database string) string {
	sum := sha256.Sum256([]byte(database))
	return scratchPrefix + hex.EncodeToString(sum[:8])
}

const journalFormat = 1

// journal is the comment of a scratch database, which lasts until the restore has finished.
type journal struct {
	Format int    `json:"format"`
	Backup string `json:"backup"` // its id, as store.Find gives it
	// UUIDSuffix ends the UUID of all that the restore makes, so that a second run knows the first one's work.
	UUIDSuffix string `json:"mark"`
}

// target is a database that is being restored.
type target struct {
	host          *host.Host
	saved         manifest.Database
	name, scratch string
	exists        bool
	existing      map[string]*manifest.Object
	journal       journal
	// touched says that some of the restore may be in place.
	touched bool
	unlock  func()
}

// openTarget locks a database and reads it. It changes nothing.
func openTarget(ctx context.Context, h *host.Host, saved manifest.Database, name, backupID string) (_ *target, err error) {
	t := &target{host: h, saved: saved, name: name, scratch: scratchName(name), existing: map[string]*manifest.Object{}}
	t.unlock, err = h.Files.Lock(t.scratch)
	if errors.Is(err, host.ErrLocked) {
		return nil, fmt.Errorf("another restore to %s is running", name)
	}
	if err != nil {
		return nil, err
	}
	if err := t.read(ctx, backupID); err != nil {
		t.unlock()
		return nil, err
	}
	return t, nil
}

func (t *target) read(ctx context.Context, backupID string) error {
	rows, err := t.host.DB.Strings(ctx, "SELECT name, engine, comment FROM system.databases WHERE name IN ("+
		clickhouse.Literal(t.name)+", "+clickhouse.Literal(t.scratch)+")")
	if err != nil {
		return err
	}
	for _, row := range rows {
		switch {
		case row[0] == t.name && row[1] != "Atomic" && t.saved.Definition == "":
			return fmt.Errorf("database %s has the engine %s, and a restore needs Atomic\n  pass --into to restore to a new database",
				t.name, row[1])
		case row[0] == t.name:
			t.exists = true
		default:
			if err := t.readJournal(row[2]); err != nil {
				return err
			}
		}
	}
	if t.journal.Backup != backupID {
		suffix := make([]byte, 6)
		rand.Read(suffix)
		t.journal = journal{journalFormat, backupID, fmt.Sprintf("%x", suffix)}
	}
	objects, err := t.host.Objects(ctx, []manifest.Database{{Name: t.name, Definition: t.saved.Definition}})
	for _, o := range objects {
		t.existing[o.Name] = o
		t.touched = t.touched || t.made(o)
	}
	return err
}

func (t *target) readJournal(comment string) error {
	err := json.Unmarshal([]byte(comment), &t.journal) // it sets Format even if another field has a new type
	switch {
	case t.journal.Format > journalFormat:
		return store.NewerFormatError{What: "the unfinished restore in " + t.scratch, Format: t.journal.Format, Known: journalFormat}
	case err != nil || t.journal.Format == 0:
		return fmt.Errorf("database %s is in the way, and instep did not make it\n  rename it or drop it", t.scratch)
	}
	return nil
}

// made reports whether this restore has made an object, in this run or an earlier one.
func (t *target) made(o *manifest.Object) bool {
	return strings.HasSuffix(o.UUID, t.journal.UUIDSuffix)
}

func (t *target) newUUID() string {
	id := uuid.NewString()
	return id[:len(id)-len(t.journal.UUIDSuffix)] + t.journal.UUIDSuffix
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
	return t.host.DB.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+clickhouse.Ident(t.scratch)+" ENGINE = Atomic COMMENT "+
		clickhouse.Literal(string(text)))
}

func (t *target) dropScratch(ctx context.Context) error {
	return t.host.DB.Exec(ctx, "DROP DATABASE IF EXISTS "+clickhouse.Ident(t.scratch)+" SYNC")
}

// create makes the database itself, unless it exists.
func (t *target) create(ctx context.Context, warn func(string)) error {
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
	if err := t.host.DB.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+clickhouse.Ident(t.name)+" "+body); err != nil {
		return fmt.Errorf("cannot make database %s: %w", t.name, err)
	}
	return nil
}

// end removes the staged tables. The journal stays while the restore is partly in place.
func (t *target) end(ctx context.Context, finished bool) error {
	if err := t.clear(ctx); err != nil {
		return err
	}
	if t.touched && !finished {
		return nil
	}
	return t.dropScratch(ctx)
}

// clear drops the tables of the scratch database, and what waits in the target under a name of ours.
func (t *target) clear(ctx context.Context) error {
	scratch := "database = " + clickhouse.Literal(t.scratch)
	detached, err := t.host.Detached(ctx, scratch)
	if err != nil {
		return err
	}
	for _, o := range detached { // only a table that loads can be dropped
		if err := t.empty(o.UUID); err != nil {
			return err
		}
		if err := t.host.DB.Exec(ctx, "ATTACH TABLE IF NOT EXISTS "+o.FullName().SQL()); err != nil {
			return err
		}
	}
	ours := "startsWith(name, " + clickhouse.Literal(t.scratch) + ") OR startsWith(name, " + clickhouse.Literal(host.InnerPrefix) + ")" +
		" OR engine = 'MaterializedView'"
	objects, err := t.host.ObjectsWhere(ctx, "("+scratch+" OR database = "+clickhouse.Literal(t.name)+" AND ("+ours+"))")
	for _, o := range objects {
		view, inner := strings.CutPrefix(o.Name, host.InnerPrefix)
		isView := func(other *manifest.Object) bool { return other.UUID == view }
		orphan := inner && strings.HasSuffix(view, t.journal.UUIDSuffix) && !slices.ContainsFunc(objects, isView)
		if o.Database == t.scratch || strings.HasPrefix(o.Name, t.scratch) || orphan {
			if err := t.drop(ctx, o.FullName(), o); err != nil {
				return err
			}
		}
	}
	return err
}

// empty removes the parts and the mutations of a detached table.
func (t *target) empty(uuid string) error {
	for _, d := range t.host.Files.Disks {
		dir := t.host.Files.Local(d.Path + "store/" + uuid[:3] + "/" + uuid)
		entries, _ := os.ReadDir(dir) // it is not on every disk
		for _, e := range entries {
			if d.Plain && e.Name() != "format_version.txt" {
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
func (t *target) drop(ctx context.Context, name clickhouse.Name, o *manifest.Object) error {
	sql := "DROP TABLE IF EXISTS " + name.SQL()
	if o.Engine == "Dictionary" {
		// This fails for a table that only shows a dictionary.
		err := t.host.DB.Exec(ctx, "DROP DICTIONARY IF EXISTS "+name.SQL())
		if err == nil {
			return nil
		}
	}
	if o.Replicated || t.made(o) {
		sql += " SYNC"
	}
	return t.host.DB.Exec(ctx, sql)
}
