package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

const (
	// silentAfter is when a backup's process is taken to be dead, by a list or by a delete that names it.
	silentAfter = 10 * time.Second
	// abandonedAfter is how long a killed backup's uploads are kept for it to resume.
	abandonedAfter = 24 * time.Hour
)

// backupID tells the runs of create apart, also those of one name.
type backupID struct {
	name string
	// unique is the time at which it began and then a nonce, so ids sort by age.
	unique string
}

const (
	timeLayout = "20060102T150405.000000Z"
	nonceSize  = 8
	uniqueSize = len(timeLayout) + nonceSize
)

func newBackupID(name string, began time.Time) backupID {
	return backupID{name, began.UTC().Format(timeLayout) + nonce()[:nonceSize]}
}

func (id backupID) began() time.Time {
	at, _ := time.Parse(timeLayout, id.unique[:len(timeLayout)]) // it is only shown
	return at
}

func (id backupID) stem() string         { return id.name + "~" + id.unique }
func (id backupID) manifestKey() string  { return backupsFolder + "/" + id.stem() + ".json" }
func (id backupID) claimKey() string     { return runningFolder + "/" + id.stem() + ".json" }
func (id backupID) heartbeatKey() string { return runningFolder + "/" + id.stem() + ".beat" }

// CheckName refuses a name that could not be a file's everywhere.
func CheckName(name string) error {
	if !only(name, alphanumerics+"._-:+=@") || len(name) > 128 || name[0] == '.' {
		return errors.New("a backup's name has up to 128 letters, digits and . _ - : + = @, and does not begin with a dot")
	}
	return nil
}

const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func only(text, allowed string) bool { return text != "" && strings.Trim(text, allowed) == "" }

// entry is the files that the backups folder or the running folder holds of one backup.
type entry struct {
	id   backupID
	keys []string
	// hasDocument says that its manifest or its claim is among them.
	hasDocument  bool
	hasHeartbeat bool
	modified     time.Time
}

func (e *entry) seemsAlive() bool { return e.hasHeartbeat && time.Since(e.modified) < silentAfter }

func (e *entry) abandoned() bool { return time.Since(e.modified) > abandonedAfter }

// entries lists the backups folder or the running folder, oldest first.
func (s *Store) entries(ctx context.Context, folder string) ([]*entry, error) {
	files, err := s.files.List(ctx, folder)
	if err != nil {
		return nil, err
	}
	var entries []*entry
	byID := map[backupID]*entry{}
	for _, f := range files {
		name, rest, _ := strings.Cut(strings.TrimPrefix(f.Key, folder+"/"), "~")
		if CheckName(name) != nil || len(rest) <= uniqueSize || !only(rest, alphanumerics+".") {
			continue // not ours
		}
		id := backupID{name, rest[:uniqueSize]}
		e := byID[id]
		if e == nil {
			e = &entry{id: id}
			byID[id] = e
			entries = append(entries, e)
		}
		e.keys = append(e.keys, f.Key)
		switch extension := rest[uniqueSize:]; extension {
		case ".json":
			e.hasDocument = true
		case ".beat":
			e.hasHeartbeat = true
		}
		if f.Modified.After(e.modified) {
			e.modified = f.Modified
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.id.unique, b.id.unique) })
	return entries, nil
}

// allEntries lists the running folder first, so that a backup which finishes meanwhile is in one of the lists.
func (s *Store) allEntries(ctx context.Context) (running, backups []*entry, err error) {
	running, err = s.entries(ctx, runningFolder)
	if err != nil {
		return nil, nil, err
	}
	backups, err = s.entries(ctx, backupsFolder)
	return running, backups, err
}

// complete lists the backups that have a manifest, oldest first.
func (s *Store) complete(ctx context.Context) ([]*entry, error) {
	entries, err := s.entries(ctx, backupsFolder)
	return slices.DeleteFunc(entries, func(e *entry) bool { return !e.hasDocument }), err
}

func named(entries []*entry, name string) []*entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.id.name != name })
}

func keysOf(entries []*entry) (keys []string) {
	for _, e := range entries {
		keys = append(keys, e.keys...)
	}
	return keys
}
